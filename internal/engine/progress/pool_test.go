package progress

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"
)

// A chore always has work until it is stopped, as a peer that floods does.
type chore struct {
	steps   atomic.Int64
	stopped *atomic.Bool
}

func (c *chore) Sleep() {}

func (c *chore) Step(int) Status {
	c.steps.Add(1)
	if c.stopped.Load() {
		return Idle
	}
	return Moved
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for end := time.Now().Add(20 * time.Second); !happened(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestBusyTasksSpreadOverTheWorkersAndStarveNone(t *testing.T) {
	const procs, busy = 4, 8
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(procs))
	p, stopped := NewPool(0), new(atomic.Bool)
	defer p.Close()
	defer stopped.Store(true)
	for range busy {
		p.NewTask(&chore{stopped: stopped}, true).Wake()
	}
	eventually(t, "each worker has its share", func() bool {
		for _, w := range *p.workers.Load() {
			if w.load.Load() != busy/procs {
				return false
			}
		}
		return true
	})
	late := &chore{stopped: stopped}
	p.NewTask(late, true).Wake()
	eventually(t, "a latecomer has its turns", func() bool { return late.steps.Load() > 1000 })
}

func TestNoWakeIsLost(t *testing.T) {
	p, stopped := NewPool(0), new(atomic.Bool)
	defer p.Close()
	stopped.Store(true)
	c := &chore{stopped: stopped}
	task := p.NewTask(c, true)
	for end, i := time.Now().Add(20*time.Second), 0; i < 100000; i++ {
		before := c.steps.Load()
		for task.Wake(); c.steps.Load() == before; runtime.Gosched() {
			if time.Now().After(end) {
				t.Fatalf("wake %d was not followed by a step", i)
			}
		}
	}
}

// An echo answers a caller in the same process, as the other direction's responder lets a peer go on.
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

func TestACallerThatPollsMakesWayForAWorkerAtOnce(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const rounds = 1000
	p, e, w := NewPool(time.Minute), &echo{}, &waiter{}
	defer p.Close()
	responder, requester := p.NewTask(e, true), p.NewTask(w, true)
	slow := 0 // A few may be, where the host holds a thread up.
	for range rounds {
		asked := e.asked.Add(1)
		responder.Wake()
		Drive([]*Task{requester}, false, func() bool { return e.answered.Load() == asked })
		if w.polls > 20 {
			slow++
		}
		w.polls = 0
	}
	if slow > rounds/4 {
		t.Errorf("it polled over 20 times for %d of %d answers", slow, rounds)
	}
}

// A wanderer makes a detour at each of its steps, for as long as there are any.
type wanderer struct {
	*Task
	detours chan func()
}

func (w *wanderer) Sleep() {}

func (w *wanderer) Step(int) Status {
	select {
	case f := <-w.detours:
		w.Detour(f)
		return Moved
	default:
		return Idle
	}
}

func TestAWorkerThatIsStuckOnADetourIsReplaced(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	p, w := NewPool(0), &wanderer{detours: make(chan func(), 100)}
	defer p.Close()
	w.Task = p.NewTask(w, true)
	release, begun := make(chan struct{}), atomic.Int32{}
	defer close(release)
	for i := range cap(w.detours) {
		w.detours <- func() {
			begun.Add(1)
			if i%10 == 0 {
				<-release
			}
		}
	}
	w.Wake()
	eventually(t, "every detour has begun", func() bool { return begun.Load() == 100 })
	eventually(t, "the worker rests", func() bool { return p.busy.Load() == 0 })
}
