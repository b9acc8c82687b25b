package conformance

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// A Rush is a time in which a program has far more goroutines to run than processors.
type Rush struct {
	Goroutines int
	For        time.Duration
}

// Overload computes on one processor. A goroutine that becomes ready meanwhile waits for 10 ms behind each of the others.
func (c *Child) Overload(r Rush, _ *None) error {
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

// ReadWhileOverloaded reads the region "r" at addr on both lanes, from before a rush until after it.
func (c *Child) ReadWhileOverloaded(addr string, _ *None) error {
	r, err := c.lookup(addr)
	if err != nil {
		return err
	}
	q, buf := c.node.NewQueue(), make([]byte, r.Size())
	defer q.Close()
	for range 100 {
		q.Read(r, buf, 0)
		q.Add(r, 0, 1)
		q.Fence()
	}
	q.Flush()
	_ = c.Overload(rush, nil)
	if err := q.Wait(context.Background()); err != nil {
		return err
	}
	return r.Read(context.Background(), buf, 0)
}

var rush = Rush{Goroutines: 1000, For: 5 * timeout / 2}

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

// busyOwner returns peers of an owner that has the same timeout, and has begun a rush. Done waits for its end.
func busyOwner(t *testing.T, r route, d time.Duration) (p *pair, idle *yonder.Peer, done func() (None, error)) {
	if raceEnabled() {
		t.Skip("under the race detector nothing runs without a processor")
	}
	p = suite{size: 4 * mib, peerTimeout: timeout}.connect(t, r)
	idle = must(p.node.Dial(p.ctx, p.owner.addr))(t)
	return p, idle, invokeAsync[None](p.owner, "Overload", Rush{rush.Goroutines, d})
}

func TestABusyOwnerIsNotLost(t *testing.T) {
	long.Only(t)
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
	long.Only(t)
	p, idle, _ := busyOwner(t, tcpAlloc, hangLimit)
	defer p.owner.kill()
	time.Sleep(timeout)
	ok(t, idle.Err())
	p.owner.freeze()
	select {
	case <-idle.Done():
		wantMessage(t, idle.Err(), "frozen or cut off")
	case <-afterPeerTimeout(t).Done():
		t.Fatal("it is not lost")
	}
}
