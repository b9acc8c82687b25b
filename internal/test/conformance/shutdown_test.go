package conformance

import (
	"context"
	"encoding/binary"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

func TestAnOwnersShutdownLeavesNothingUncertain(t *testing.T) {
	suite{size: 2 * mib, only: onePerPath}.run(t, func(t *testing.T, p *pair) {
		var rounds atomic.Int64
		q := p.queue()
		big := make([]byte, mib)
		work := []func() error{
			func() error { return errorOf(p.r.FetchAdd(p.ctx, 0, 1)) },
			func() error { return p.r.Write(p.ctx, big, mib) },
			func() error {
				q.Write(p.r, big[:mib/2], 4096)
				q.Fence()
				q.Add(p.r, 0, 1)
				return q.Wait(p.ctx)
			},
		}
		var working sync.WaitGroup
		errs := make([]error, len(work))
		for i, once := range work {
			working.Go(func() {
				for ; errs[i] == nil; time.Sleep(20 * time.Microsecond) {
					errs[i] = once()
					rounds.Add(1)
				}
			})
		}
		assert.Eventually(t, "work is under way", func() bool { return rounds.Load() > 6 })
		p.owner.do("Shutdown", None{})
		working.Wait()
		for _, err := range errs {
			wantError(t, err, yonder.ErrPeerLost)
		}
		assert.Eventually(t, "the peer has gone", func() bool { return p.node.Stats().Peers == 0 })
		assert.Equal(t, "peers that were lost", p.node.Stats().Lost, 0)
		assert.ErrorSays(t, p.peer.Err(), "it has shut down")
	})
}

// A localPair is two connected nodes in this process, and the owner's region "r".
type localPair struct {
	ctx         context.Context
	owner, user *yonder.Node
	peer        *yonder.Peer
	r           *yonder.Remote
	bytes       []byte
}

func newLocalPair(t *testing.T, transport string) localPair {
	c := localPair{ctx: testContext(t), owner: open(t, Options{Listen: "127.0.0.1:0"}.config()), bytes: make([]byte, mib)}
	c.user = open(t, Options{Transports: []string{transport}}.config())
	assert.OK(t, assert.Must(c.owner.Register(c.bytes, all))(t).Publish("r"))
	c.peer = assert.Must(c.user.Dial(c.ctx, c.owner.Addr()))(t)
	c.r = assert.Must(c.peer.Lookup(c.ctx, "r"))(t)
	return c
}

func inBackground(f func() error) <-chan error {
	outcome := make(chan error, 1)
	go func() { outcome <- f() }()
	return outcome
}

func TestShutdownFinishesWhatIsPostedAtEitherEnd(t *testing.T) {
	for _, transport := range []string{"tcp", "shm"} {
		for _, leaver := range []string{"owner", "user"} {
			c := newLocalPair(t, transport)
			q := c.user.NewQueue()
			for range 500 {
				q.Add(c.r, 0, 1)
				q.Fence()
			}
			q.Send(c.peer, []byte("done"))
			assert.OK(t, map[string]*yonder.Node{"owner": c.owner, "user": c.user}[leaver].Shutdown(c.ctx))
			assert.OK(t, q.Wait(c.ctx))
			assert.Equal(t, "the message", string(assert.Must(c.owner.Receive(c.ctx))(t).Data), "done")
			assert.Equal(t, "the sum", binary.LittleEndian.Uint64(c.bytes), 500)
			if leaver == "owner" {
				wantError(t, errorOf(c.owner.Receive(c.ctx)), yonder.ErrClosed)
			}
		}
	}
}

func TestRegionsOutlastAShutdownForTheMessagesThatAreLeft(t *testing.T) {
	c := newLocalPair(t, "tcp")
	log := assert.Must(c.owner.CreateFile(t.TempDir()+"/log", 4096, yonder.Read))(t)
	assert.OK(t, errors.Join(c.peer.Send(c.ctx, []byte("put")), c.peer.Send(c.ctx, nil), c.owner.Shutdown(c.ctx)))
	copy(log.Bytes(), assert.Must(c.owner.Receive(c.ctx))(t).Data)
	assert.Equal(t, "the word", assert.Must(log.Remote().Load(c.ctx, 0))(t), 't'<<16|'u'<<8|'p')
	wantError(t, errorOf(c.owner.Alloc(8, all)), yonder.ErrClosed)
	c.owner.Close()
	wantError(t, errorOf(c.owner.Receive(c.ctx)), yonder.ErrClosed)
}

func TestAPeerThatLeavesAtItsFirstRefusalIsCounted(t *testing.T) {
	for range long.Choose(5, 40) {
		c := newLocalPair(t, "tcp")
		assert.OK(t, c.r.Store(c.ctx, 0, 1))
		stored := uint64(1)
		left := inBackground(func() error {
			for c.r.Store(c.ctx, 0, 1) == nil {
				stored++
			}
			return c.user.Close()
		})
		assert.OK(t, errors.Join(c.owner.Shutdown(c.ctx), <-left))
		served := trafficLike(c.owner.Stats().Served, yonder.Traffic{Transport: "tcp", Rung: yonder.Emulated, Class: "atomic"})
		assert.Equal(t, "the bytes that were served", served.Bytes, 8*stored)
		c.owner.Close()
	}
}

func TestShutdownWaitsForRepliesAndTakesNoNewWork(t *testing.T) {
	c, m, called, left := beginShutdown(t)
	err := c.r.Store(c.ctx, 0, 2)
	wantError(t, err, yonder.ErrPeerLost)
	assert.ErrorSays(t, err, "shutting down")
	q := c.user.NewQueue()
	q.Store(c.r, 0, 2)
	wantError(t, q.Wait(c.ctx), yonder.ErrPeerLost)
	wantError(t, errorOf(c.user.Dial(c.ctx, c.owner.Addr())), yonder.ErrPeerLost)
	wantError(t, errorOf(c.owner.Dial(c.ctx, c.owner.Addr())), yonder.ErrClosed)
	assert.OK(t, m.From.Send(c.ctx, nil)) // The owner may still issue work, because an answer may need it.

	assert.OK(t, errors.Join(m.Reply(c.ctx, nil), <-called, <-left))
	assert.Equal(t, "a refused store was applied", c.bytes[0] == 2, false)
	assert.OK(t, c.owner.Shutdown(c.ctx))
}

// beginShutdown returns a pair whose owner is in a Shutdown that waits for the reply to m.
func beginShutdown(t *testing.T) (c localPair, m yonder.Message, called, left <-chan error) {
	c = newLocalPair(t, "tcp")
	called = inBackground(func() error { return errorOf(c.peer.Call(c.ctx, nil)) })
	m = assert.Must(c.owner.Receive(c.ctx))(t)
	left = inBackground(func() error { return c.owner.Shutdown(c.ctx) })
	assert.Eventually(t, "the user has heard", func() bool { return c.r.Store(c.ctx, 0, 1) != nil })
	return c, m, called, left
}

func TestShutdownsAtOnceWaitForTheSameWork(t *testing.T) {
	parallelIfQuick(t)
	c, m, called, left := beginShutdown(t)
	again := func() error { return c.owner.Shutdown(c.ctx) }
	second, third := inBackground(again), inBackground(again)
	time.Sleep(50 * time.Millisecond)
	assert.OK(t, errors.Join(m.Reply(c.ctx, nil), <-called, <-left, <-second, <-third))
}

func TestAShutdownThatIsCutShortFromOutsideSaysSo(t *testing.T) {
	parallelIfQuick(t)
	for _, cut := range []func(*yonder.Node) error{(*yonder.Node).Close, func(n *yonder.Node) error { return n.Shutdown(expiresSoon(t)) }} {
		c, _, called, left := beginShutdown(t)
		_ = cut(c.owner)
		wantError(t, <-left, yonder.ErrClosed)
		wantError(t, <-called, yonder.ErrPeerLost, yonder.ErrUncertain)
	}
	closed := open(t, Options{}.config())
	assert.OK(t, errors.Join(closed.Close(), closed.Shutdown(testContext(t))))
}

// A blockingContext blocks whoever asks for its error, as if the scheduler had preempted that goroutine.
type blockingContext struct {
	context.Context
	arrived chan<- struct{}
}

func (s blockingContext) Err() error {
	s.arrived <- struct{}{}
	<-s.Done()
	return s.Context.Err()
}

func TestARefusedCallDoesNotHoldUpAShutdown(t *testing.T) {
	c, m, called, left := beginShutdown(t)
	arrived := make(chan struct{}, 8)
	go c.peer.Call(blockingContext{t.Context(), arrived}, nil)
	assert.Eventually(t, "the call looks at its context", func() bool { return len(arrived) > 0 })
	assert.OK(t, errors.Join(m.Reply(c.ctx, nil), <-called, <-left))
}

func TestShutdownEndsWithItsContext(t *testing.T) {
	parallelIfQuick(t)
	c := newLocalPair(t, "tcp")
	called := inBackground(func() error { return errorOf(c.peer.Call(c.ctx, nil)) })
	assert.Must(c.owner.Receive(c.ctx))(t)
	wantError(t, c.owner.Shutdown(expiresSoon(t)), context.DeadlineExceeded)
	wantError(t, <-called, yonder.ErrPeerLost, yonder.ErrUncertain)
}

func TestDirectCallsAreRefusedBeforeTheirMemoryGoes(t *testing.T) {
	c := newLocalPair(t, "shm")
	assert.OK(t, assert.Must(c.owner.Alloc(4096, all))(t).Publish("direct"))
	r := assert.Must(c.peer.Lookup(c.ctx, "direct"))(t)
	called := inBackground(func() error { return errorOf(c.peer.Call(c.ctx, nil)) })
	m := assert.Must(c.owner.Receive(c.ctx))(t)
	left := inBackground(func() error { return c.owner.Shutdown(c.ctx) })
	assert.Eventually(t, "the user has heard", func() bool { return c.r.Store(c.ctx, 0, 1) != nil })
	for _, err := range []error{errorOf(r.FetchAdd(c.ctx, 0, 1)), r.Write(c.ctx, make([]byte, 8), 0), r.Read(c.ctx, make([]byte, 9), 0)} {
		wantError(t, err, yonder.ErrPeerLost)
	}
	assert.OK(t, errors.Join(m.Reply(c.ctx, nil), <-called, <-left))
}

func TestShutdownDoesNotWaitForAFrozenPeerBeyondTheTimeout(t *testing.T) {
	parallelIfQuick(t)
	p := suite{peerTimeout: timeout}.connect(t, tcpAlloc)
	p.owner.freeze()
	assert.OK(t, p.node.Shutdown(afterPeerTimeout(t)))
	assert.Equal(t, "peers that were lost", p.node.Stats().Lost, 1)
}
