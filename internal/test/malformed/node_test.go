package malformed_test

import (
	"bytes"
	"flag"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder/internal/control/key"
	"github.com/yonder-rdma/yonder/internal/test/malformed"
	"github.com/yonder-rdma/yonder/internal/wire"
)

var (
	firstSeed = flag.Uint64("seed", 0, "the first rogue's")
	seeds     = flag.Uint64("seeds", crowd, "how many rogues there are")
)

// A crowd is connected all at once.
const crowd = 240

var paths = []string{"shm", "tcp", "tls"}

func TestNonsenseEndsItsOwnConnectionAndNothingElse(t *testing.T) {
	s := newScene(t)
	s.patience = timeout / 4
	before, end := levelNow(), *firstSeed+*seeds
	var kept atomic.Uint64
	for first := *firstSeed; first < end; first += crowd {
		s.endure(first, min(first+crowd, end), &kept)
		s.eventually(fmt.Sprintf("the process is back at %+v", before), func() bool { return levelNow().within(before) })
		if t.Failed() {
			t.Fatalf("run it again with -seed %d -seeds %d", first, min(crowd, end-first))
		}
	}
	t.Logf("%d rogues passed a trial, while the healthy peers made %d rounds", kept.Load(), s.healthy[0].rounds)
	if kept.Load() < *seeds/10 {
		t.Error("too few came far enough to test anything")
	}
}

// endure lets a crowd loose. Each rogue then stays for as long as the node lets it, and at last falls silent.
func (s *scene) endure(first, end uint64, kept *atomic.Uint64) {
	another := must(key.Find([]byte(theKey + "0")))
	var lingering sync.WaitGroup
	s.during(func() {
		var acting sync.WaitGroup
		turns := make(chan struct{}, 12)
		for seed := first; seed < end; seed++ {
			turns <- struct{}{}
			acting.Go(func() {
				defer func() { <-turns }()
				r := s.newRogue(seed, paths[seed%3])
				if r.IntN(5) != 0 {
					kept.Add(r.act(&lingering))
				} else if turnedAway := r.trespass(another); turnedAway != nil {
					lingering.Go(func() {
						if !turnedAway() {
							s.t.Errorf("the stranger of seed %d was never turned away", seed)
						}
					})
				}
			})
		}
		acting.Wait()
	})
	s.eventually("the node stops spinning", asleep)
	s.during(func() {
		for _, r := range s.rogues {
			r.silent.Store(true)
		}
		for _, r := range s.rogues {
			if r.conn != nil && !r.hungUpWithin(hang) {
				s.t.Fatal("the node keeps a silent peer")
			}
		}
		lingering.Wait()
	})
	s.dismiss()
	if forbidden := slices.Concat(s.memory[:regionSize], s.memory[2*regionSize:]); !bytes.Equal(forbidden, make([]byte, len(forbidden))) {
		s.t.Error("memory has changed that no rogue had a right to")
	}
}

// act dials the node or is dialled by it, and returns 1 if it has come as far as a path.
func (r *rogue) act(users *sync.WaitGroup) uint64 {
	pick(r, r.stumble, r.exaggerate, func() {})()
	owns := r.IntN(2) == 0
	if owns && !r.await(func(addr string) { users.Go(func() { r.use(addr) }) }) || !owns && !r.dial() {
		return 0
	}
	if r.IntN(2) == 0 {
		r.tell(wire.Note{Widen: true})
	}
	if owns {
		r.answerBadly()
	}
	for n := pick(r, 0, r.IntN(8), r.IntN(60), r.IntN(60)); n > 0 && !r.hungUpWithin(200*time.Microsecond); n-- {
		r.misbehave()
	}
	return 1
}

// use is the node's program, with a rogue for an owner. Whatever that says, each call ends, and keeps to its buffer.
func (s *scene) use(addr string) {
	ctx := s.t.Context()
	peer, err := s.node.Dial(ctx, addr)
	if malformed.Refused(s.t, err) {
		return
	}
	defer peer.Close()
	r, err := peer.Lookup(ctx, "r")
	if malformed.Refused(s.t, err) {
		return
	}
	for line := range strings.SplitSeq(r.Path().String(), "\n") {
		malformed.Printable(s.t, line)
	}
	mem, q := make([]byte, 50000), s.node.NewQueue()
	defer q.Close()
	var calls sync.WaitGroup
	for _, call := range []func() error{
		func() error { return r.Read(ctx, mem[8:16], 0) },
		func() error { return r.Read(ctx, mem[24:len(mem)-8], 8) },
		func() error { return r.Write(ctx, make([]byte, 40000), r.Size()-40000) },
		func() error { return failure(r.FetchAdd(ctx, r.Size()&^7-8, 1)) },
		func() error { return r.Persist(ctx, 0, r.Size()) },
		func() error { return failure(peer.Call(ctx, nil)) },
		func() error {
			q.Add(r, 0, 1)
			q.Add(r, 8, 1)
			err := q.Wait(ctx)
			if joined, ok := err.(interface{ Unwrap() []error }); ok {
				return joined.Unwrap()[0]
			}
			return err
		},
	} {
		calls.Go(func() { malformed.Refused(s.t, call()) })
	}
	calls.Wait()
	if !bytes.Equal(slices.Concat(mem[:8], mem[16:24], mem[len(mem)-8:]), make([]byte, 24)) {
		s.t.Error("a read has gone past its buffer")
	}
}

func failure[T any](_ T, err error) error { return err }

// The rest are the rogues that once did harm. They only wait, and so run side by side.

func (s *scene) admit(r *rogue) *rogue {
	if !r.dial() {
		s.t.Fatal("the rogue did not pass its trial")
	}
	return r
}

func TestAnyNumberOfStripesIsSurvived(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	r := s.newRogue(0, "tcp")
	r.hello = func(h *wire.Hello) { h.Stripes = math.MinInt }
	s.admit(r).tell(wire.Note{Widen: true})
	r.patience = timeout / 4
	if r.agree() || len(r.steps) > 0 {
		t.Error("the node has added stripes")
	}
	s.work()
}

func TestNoTimeoutKeepsASilentPeerAlive(t *testing.T) {
	t.Parallel()
	r := newScene(t).newRogue(0, "tls")
	r.hello = func(h *wire.Hello) { h.TimeoutMillis = wraps }
	r.admit(r).silent.Store(true)
	if !r.hungUpWithin(hang) {
		t.Error("the node keeps it")
	}
}

func TestABellThatCannotRingEndsItsSession(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	for kind := range oddDescriptors {
		r := s.newRogue(0, "shm")
		r.descriptors = func(fds []int) []int { return slices.Replace(fds, 1, 2, r.oddDescriptor(kind)) }
		r.dial()
		if !r.hungUpWithin(hang) {
			t.Fatalf("the node waits on a descriptor of kind %d", kind)
		}
	}
}

func TestAFenceEndsOnlyItsSendersSessions(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	for _, h := range s.healthy {
		r := s.newRogue(0, "tls")
		r.hello = func(hello *wire.Hello) { hello.Node = h.id }
		r.dialled = true
		if r.greet() {
			r.tell(wire.Note{Fence: &wire.Fence{Newest: math.MaxUint64}})
			receive(r, r.answers)
		}
	}
	s.work()
}

// Otherwise each session that a peer ends would wait for ever, with all that it holds.
func TestAFenceThatIsNeverAnsweredEndsTheSession(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	first, second := s.admit(s.newRogue(0, "tls")), s.newRogue(0, "tls")
	second.identity = first.identity
	first.deaf.Store(true)
	s.admit(second).close()
	if !first.hungUpWithin(hang) {
		t.Error("the node still waits")
	}
}
