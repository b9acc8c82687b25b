package conformance

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/sys/dl"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// An Overload is a period in which a program has far more goroutines to run than processors.
type Overload struct {
	Goroutines int
	For        time.Duration
}

// Overload computes on one processor. A goroutine that becomes ready meanwhile waits for 10 ms behind each of the others.
func (c *Child) Overload(r Overload, _ *None) error {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	var computing sync.WaitGroup
	end := time.Now().Add(r.For)
	for range r.Goroutines {
		computing.Go(func() {
			for time.Now().Before(end) {
			}
		})
	}
	computing.Wait()
	return nil
}

// ReadWhileOverloaded reads the region "r" at addr on both lanes, from before an overload until after it.
func (c *Child) ReadWhileOverloaded(addr string, _ *None) error {
	r, err := c.lookup(addr)
	if err != nil {
		return err
	}
	q := c.node.NewQueue()
	buf := make([]byte, r.Size())
	defer q.Close()
	for range 100 {
		q.Read(r, buf, 0)
		q.Add(r, 0, 1)
		q.Fence()
	}
	q.Flush()
	_ = c.Overload(overload, nil)
	if err := q.Wait(context.Background()); err != nil {
		return err
	}
	return r.Read(context.Background(), buf, 0)
}

var overload = Overload{Goroutines: 1000, For: 5 * timeout / 2}

func TestABusyProcessDoesNotBlameItsPeer(t *testing.T) {
	long.Only(t)
	for _, transport := range []string{"tcp", "shm"} {
		t.Run(transport, func(t *testing.T) {
			owner := start(t, Options{PeerTimeout: hangLimit})
			owner.publish("r", "register", 8*mib)
			invoke[None](start(t, Options{Transports: []string{transport}, PeerTimeout: timeout}), "ReadWhileOverloaded", owner.addr)
		})
	}
}

// busyOwner returns a pair and an idle peer of an owner that has the same timeout and is overloaded for d. Calling done waits for the end of that.
func busyOwner(t *testing.T, r route, d time.Duration) (p *pair, idle *yonder.Peer, done func() (None, error)) {
	skipUnderRace(t, "nothing runs without a processor")
	p = suite{size: 4 * mib, peerTimeout: timeout}.connect(t, r)
	idle = assert.Must(p.node.Dial(p.ctx, p.owner.addr))(t)
	return p, idle, invokeAsync[None](p.owner, "Overload", Overload{overload.Goroutines, d})
}

func TestABusyOwnerIsNotLost(t *testing.T) {
	long.Only(t)
	for _, r := range hostRoutes {
		if r.memory != "register" && !r.balanced {
			continue
		}
		t.Run(r.String(), func(t *testing.T) {
			p, idle, done := busyOwner(t, r, overload.For)
			for end := time.Now().Add(overload.For); time.Now().Before(end); {
				assert.OK(t, p.r.Write(p.ctx, make([]byte, 4*mib), 0))
			}
			assert.Must(done())(t)
			assert.OK(t, errors.Join(idle.Err(), p.r.Store(p.ctx, 0, 1)))
		})
	}
}

func TestABusyOwnerThatIsStoppedIsLost(t *testing.T) {
	long.Only(t)
	p, idle, _ := busyOwner(t, tcpAlloc, hangLimit)
	defer p.owner.kill()
	time.Sleep(timeout)
	assert.OK(t, idle.Err())
	p.owner.freeze()
	select {
	case <-idle.Done():
		assert.ErrorSays(t, idle.Err(), "frozen or cut off")
	case <-afterPeerTimeout(t).Done():
		t.Fatal("the frozen owner is not lost")
	}
}

// occupyProcessor has the owner's program keep its only processor, with no preemption, until the returned function is called.
func occupyProcessor(t *testing.T, p *pair) (release func()) {
	skipUnderRace(t, "nothing runs without a processor")
	p.owner.publish("hog", "alloc", 8)
	flag := dialRegion(t, open(t, Options{}.config()), p.owner.addr, "hog")
	assert.Equal(t, "the way to the flag", flag.Path().Rung(all), yonder.Direct)
	time.Sleep(100 * time.Millisecond) // The engine has to be asleep.
	done := invokeAsync[None](p.owner, "SpinOnWord", None{})
	assert.Eventually(t, "the owner computes", func() bool { return assert.Must(flag.Load(p.ctx, 0))(t) == 1 })
	return func() {
		assert.Equal(t, "the flag of the owner that still computes", assert.Must(flag.Swap(p.ctx, 0, 2))(t), 1)
		assert.Must(done())(t)
	}
}

// inClearAndEncrypted runs a test on the route to memory of that kind, in the clear and encrypted.
func inClearAndEncrypted(t *testing.T, memory string, test func(*testing.T, *pair)) {
	for _, encrypt := range []bool{false, true} {
		r := route{transport: "tcp", memory: memory, encrypt: encrypt}
		if encrypt && !dl.Possible {
			continue // A static build leaves those to the engine.
		}
		t.Run(r.String(), func(t *testing.T) {
			parallelIfQuick(t)
			test(t, connectToUnpreemptible(t, r))
		})
	}
}

func connectToUnpreemptible(t *testing.T, r route) *pair {
	// With Plaintext, a clear route stays clear through a proxy.
	owner := start(t, Options{PeerTimeout: hangLimit, Plaintext: true}, "GODEBUG=asyncpreemptoff=1", "GOMAXPROCS=1", "GOGC=off")
	options := r.options(hangLimit)
	options.Plaintext = !r.encrypt
	p := &pair{route: r, t: t, ctx: testContext(t), owner: owner, node: open(t, options.config())}
	p.peer = assert.Must(p.node.Dial(p.ctx, p.owner.addr))(t)
	p.r = p.publish("r", mib, all)
	assert.Equal(t, "Path.Encrypted", p.r.Path().Encrypted, r.encrypt)
	return p
}

func TestOwnerWithNoFreeProcessorServesSmallOperations(t *testing.T) {
	for _, memory := range long.Choose([]string{"alloc"}, []string{"alloc", "grant", "register"}) {
		inClearAndEncrypted(t, memory, func(t *testing.T, p *pair) {
			release := occupyProcessor(t, p)
			ctx := timeoutAfter(t, 5*time.Second)
			q := p.queue()
			src, dst := pattern(1, 20000), make([]byte, 20000)
			assert.OK(t, errors.Join(p.r.Write(ctx, src, 100), p.r.Read(ctx, dst, 100)))
			sameBytes(t, "what was read", dst, src)
			for range 1000 {
				q.Add(p.r, 0, 1)
			}
			assert.OK(t, q.Wait(ctx))
			assert.Equal(t, "CompareAndSwap", assert.Must(p.r.CompareAndSwap(ctx, 0, 1000, 7))(t), 1000)
			release()
			assert.Equal(t, "the word, from the engine", assert.Must(p.r.Load(p.ctx, 0))(t), 7)
		})
	}
}

func TestOwnerWithNoFreeProcessorLeavesAClosedRegionAlone(t *testing.T) {
	long.Only(t)
	inClearAndEncrypted(t, "register", func(t *testing.T, p *pair) {
		p.owner.do("Close", "r")
		release := occupyProcessor(t, p)
		q := p.queue()
		q.Store(p.r, 0, 1)
		q.Flush()
		time.Sleep(100 * time.Millisecond)
		release()
		wantError(t, q.Wait(p.ctx), yonder.ErrRevoked)
		assert.Equal(t, "the memory", p.owner.peek(0, 1)[0], 0)
	})
}

func TestRepliesThatAStarvedOwnerCouldNotSendAreNotLost(t *testing.T) {
	long.Only(t)
	const size, reads = 20000, 1000
	inClearAndEncrypted(t, "alloc", func(t *testing.T, p *pair) {
		src, dst := pattern(1, size+reads), make([]byte, size*reads)
		p.owner.poke(0, src)
		network := p.redialViaProxy()
		q := p.queue()
		release := occupyProcessor(t, p)
		network.hold(dataConnections | repliesOnly)
		for i := range reads {
			q.Read(p.r, dst[i*size:][:size], int64(i))
			q.Flush()
		}
		time.Sleep(300 * time.Millisecond)
		release()
		network.hold(0)
		assert.OK(t, q.Wait(p.ctx))
		for i := range reads {
			sameBytes(t, "a read", dst[i*size:][:size], src[i:][:size])
		}
	})
}

// SpinOnWord sets the word in the region "hog" to 1, and computes with no call at all until it changes.
func (c *Child) SpinOnWord(None, *None) error {
	word := (*uint64)(unsafe.Pointer(&c.region("hog").bytes[0]))
	atomic.StoreUint64(word, 1)
	for i := 0; i < 1e11 && atomic.LoadUint64(word) == 1; i++ {
	}
	return nil
}
