package conformance

import (
	"context"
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
