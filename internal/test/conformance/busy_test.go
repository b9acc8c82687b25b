package conformance

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
)

// A Rush is a time in which a program has far more goroutines to run than processors.
type Rush struct {
	Goroutines int
	For        time.Duration
}

// Rush computes on one processor. A goroutine that becomes ready meanwhile waits for 10 ms behind each of the others.
func (a *Agent) Rush(r Rush, _ *None) error {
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

// ReadInARush reads the region "r" at addr on both lanes, from before a rush until after it.
func (a *Agent) ReadInARush(addr string, _ *None) error {
	r, err := a.lookUp(addr)
	if err != nil {
		return err
	}
	q, buf := a.node.NewQueue(), make([]byte, r.Size())
	defer q.Close()
	for range 100 {
		q.Read(r, buf, 0)
		q.Add(r, 0, 1)
		q.Fence()
	}
	q.Flush()
	_ = a.Rush(rush, nil)
	if err := q.Wait(context.Background()); err != nil {
		return err
	}
	return r.Read(context.Background(), buf, 0)
}

var rush = Rush{Goroutines: 1000, For: 5 * timeout / 2}

func TestABusyProcessDoesNotBlameItsPeer(t *testing.T) {
	for _, transport := range []string{"tcp", "shm"} {
		t.Run(transport, func(t *testing.T) {
			owner := start(t, Options{PeerTimeout: hang})
			order[yonder.Handle](owner, "Make", Spec{Name: "r", Memory: "register", Size: 8 * mib, Access: all})
			order[None](start(t, Options{Transports: []string{transport}, PeerTimeout: timeout}), "ReadInARush", owner.addr)
		})
	}
}

// busyOwner returns peers of an owner that has the same timeout, and has begun a rush. Done waits for its end.
func busyOwner(t *testing.T, r route, d time.Duration) (p *pair, idle *yonder.Peer, done func() (None, error)) {
	if racing() {
		t.Skip("under the race detector nothing runs without a processor")
	}
	p = suite{size: 4 * mib, peerTimeout: timeout}.connect(t, r)
	idle = must(p.node.Dial(p.ctx, p.owner.addr))(t)
	return p, idle, later[None](p.owner, "Rush", Rush{rush.Goroutines, d})
}

func TestABusyOwnerIsNotLost(t *testing.T) {
	for _, r := range hostRoutes {
		if r.memory != "register" && !r.balanced {
			continue
		}
		t.Run(r.String(), func(t *testing.T) {
			p, idle, done := busyOwner(t, r, rush.For)
			for end := time.Now().Add(rush.For); time.Now().Before(end); {
				ok(t, p.r.Write(p.ctx, make([]byte, 4*mib), 0))
			}
			must(done())(t)
			ok(t, errors.Join(idle.Err(), p.r.Store(p.ctx, 0, 1)))
		})
	}
}

func TestABusyOwnerThatIsStoppedIsLost(t *testing.T) {
	p, idle, _ := busyOwner(t, route{transport: "tcp", memory: "alloc", rung: yonder.Emulated}, hang)
	defer p.owner.kill()
	time.Sleep(timeout)
	ok(t, idle.Err())
	p.owner.freeze()
	select {
	case <-idle.Done():
		says(t, idle.Err(), "frozen or cut off")
	case <-inTime(t).Done():
		t.Fatal("it is not lost")
	}
}
