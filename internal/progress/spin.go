package progress

import (
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/sys"
)

const (
	// yieldEvery lets a peer on the same CPU answer long before a time slice ends.
	yieldEvery = 2 * time.Microsecond
	// A yield that takes slowYield gave the CPU to a computation, not to a peer.
	slowYield  = 500 * time.Microsecond
	yieldPause = 100 * time.Millisecond
	// streamPatience stretches a spin while large transfers are under way.
	streamPatience = 8
	// After freeMisses fruitless spins in a row, each doubles the waits that do not spin.
	freeMisses = 3
	maxMisses  = freeMisses + 7
)

var epoch = time.Now()

func now() time.Duration { return time.Since(epoch) }

// A pace remembers whether spinning on a task has paid.
type pace struct {
	budget time.Duration // 0: never spin
	misses atomic.Int32
	skip   atomic.Int32
}

// A Spin is one wait by polling. It begins anew whenever the job moves.
type Spin struct {
	task      *Task
	patience  time.Duration
	polls     int
	deadline  time.Duration
	nextYield time.Duration
}

// Spin begins a wait for the task, a longer one if large transfers are under way.
func (t *Task) Spin(streaming bool) Spin {
	s := Spin{task: t, patience: t.pace.budget}
	if streaming {
		s.patience *= streamPatience
	}
	return s
}

// Moved tells the spin that a step did something.
func (s *Spin) Moved(status Status) {
	p := &s.task.pace
	if s.polls > 0 && p.misses.Load() != 0 {
		p.misses.Store(0)
	}
	*s = s.task.Spin(status&Streaming != 0)
}

// Again follows a step that did nothing, and reports whether another is worth
// making. Otherwise it is time to sleep.
func (s *Spin) Again() bool {
	p, pool := &s.task.pace, s.task.worker.pool
	if s.polls++; s.polls == 1 {
		if p.budget == 0 || p.skip.Load() > 0 && p.skip.Add(-1) >= 0 {
			return false
		}
		t := now()
		s.deadline, s.nextYield = t+s.patience, t+yieldEvery
		return true
	}
	t := now()
	if t > s.deadline {
		misses := min(p.misses.Load()+1, maxMisses)
		p.misses.Store(misses)
		p.skip.Store(1<<max(misses-freeMisses, 0) - 1)
		return false
	}
	if t > s.nextYield && int64(t) > pool.yieldAfter.Load() {
		sys.Yield()
		after := now()
		if after-t > slowYield {
			pool.yieldAfter.Store(int64(after + yieldPause))
		}
		s.nextYield = after + yieldEvery
	}
	return true
}
