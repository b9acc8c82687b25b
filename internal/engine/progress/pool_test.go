package progress

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// A busyJob always has work until it is stopped, like the responder of a peer that floods.
type busyJob struct {
	steps   atomic.Int64
	stopped *atomic.Bool
}

func (c *busyJob) Sleep() {}

func (c *busyJob) Step(int) Status {
	c.steps.Add(1)
	if c.stopped.Load() {
		return Idle
	}
	return Moved
}

func TestBusyTasksSpreadOverTheWorkersAndStarveNone(t *testing.T) {
	const procs, busy = 4, 8
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(procs))
	p := NewPool(0)
	stopped := new(atomic.Bool)
	defer p.Close()
	defer stopped.Store(true)
	for range busy {
		p.NewTask(&busyJob{stopped: stopped}, true).Wake()
	}
	assert.Eventually(t, "each worker has its share", func() bool {
		for _, w := range *p.workers.Load() {
			if w.load.Load() != busy/procs {
				return false
			}
		}
		return true
	})
	late := &busyJob{stopped: stopped}
	p.NewTask(late, true).Wake()
	assert.Eventually(t, "a latecomer has its turns", func() bool { return late.steps.Load() > 1000 })
}

func TestNoWakeIsLost(t *testing.T) {
	p := NewPool(0)
	stopped := new(atomic.Bool)
	defer p.Close()
	stopped.Store(true)
	c := &busyJob{stopped: stopped}
	task := p.NewTask(c, true)
	end := time.Now().Add(20 * time.Second)
	for i := range long.Choose(20_000, 100_000) {
		before := c.steps.Load()
		task.Wake()
		for ; c.steps.Load() == before; runtime.Gosched() {
			if time.Now().After(end) {
				t.Fatalf("wake %d was not followed by a step", i)
			}
		}
	}
}

// An echo answers a caller in the same process, as a responder would.
type echo struct{ asked, answered atomic.Int64 }

func (*echo) Sleep() {}

func (e *echo) Step(int) Status {
	e.answered.Store(e.asked.Load())
	return Idle
}

// A waiter counts its fruitless polls.
type waiter struct{ polls int }

func (*waiter) Sleep() {}

func (w *waiter) Step(int) Status {
	w.polls++
	return Waiting
}

func TestACallerThatPollsYieldsToAWorkerAtOnce(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const rounds = 1000
	p := NewPool(time.Minute)
	e, w := &echo{}, &waiter{}
	defer p.Close()
	responder, requester := p.NewTask(e, true), p.NewTask(w, true)
	slow := 0 // A few rounds may be slow, when the host delays a thread.
	for range rounds {
		asked := e.asked.Add(1)
		responder.Wake()
		PollUntil([]*Task{requester}, false, func() bool { return e.answered.Load() == asked })
		if w.polls > 20 {
			slow++
		}
		w.polls = 0
	}
	if slow > rounds/4 {
		t.Errorf("it polled over 20 times for %d of %d answers", slow, rounds)
	}
}

// A blockingJob leaves a blocking call after each step, until it has no more.
type blockingJob struct {
	*Task
	calls chan func()
}

func (w *blockingJob) Sleep() {}

func (w *blockingJob) Step(int) Status {
	select {
	case f := <-w.calls:
		w.RunBlocking(f)
		return Moved
	default:
		return Idle
	}
}

func TestAWorkerThatIsStuckInABlockingCallIsReplaced(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	p := NewPool(0)
	w := &blockingJob{calls: make(chan func(), 100)}
	defer p.Close()
	w.Task = p.NewTask(w, true)
	var begun atomic.Int32
	release := make(chan struct{})
	defer close(release)
	for i := range cap(w.calls) {
		w.calls <- func() {
			begun.Add(1)
			if i%10 == 0 {
				<-release
			}
		}
	}
	w.Wake()
	assert.Eventually(t, "every call has begun", func() bool { return begun.Load() == 100 })
	assert.Eventually(t, "the worker sleeps", func() bool { return p.busy.Load() == 0 })
}
