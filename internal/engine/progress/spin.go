package progress

import (
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/sys"
)

const (
	// A peer on the same CPU can answer only if the spin yields, but a yield
	// delays hearing from one on another. So a spin yields every yieldEvery, and
	// at each poll once a yield has taken long enough for another thread to have run.
	yieldEvery = 20 * time.Microsecond
	usedYield  = 3 * time.Microsecond
	// A yield that takes slowYield gave the CPU to a computation, not to a peer.
	slowYield  = 500 * time.Microsecond
	yieldPause = 100 * time.Millisecond
	// streamPatience stretches a spin while large transfers are under way.
	streamPatience = 3
	// After freeMisses fruitless spins in a row, each doubles the waits that do not spin.
	freeMisses = 3
	maxMisses  = freeMisses + 7
)

var epoch = time.Now()

// Now reads a monotonic clock, at half the cost of time.Now.
func Now() time.Duration { return time.Since(epoch) }

// A pace remembers whether spinning on a task has paid.
type pace struct {
	budget time.Duration // 0: never spin
	misses atomic.Int32
	skip   atomic.Int32
	shared atomic.Bool // the CPU, with the peer
	// When the latest spin began, and when spins that follow each other closely are to pause.
	spunAt, pauseAt atomic.Int64
}

// A Spin is one wait by polling. It begins anew whenever the job moves.
type Spin struct {
	task      *Task
	streaming bool
	patience  time.Duration
	polls     int
	clock     time.Duration // at its last reading
	deadline  time.Duration
	nextYield time.Duration
}

// Spin begins a wait for the task, a longer one if large transfers are under way.
func (t *Task) Spin(streaming bool) Spin {
	s := Spin{task: t, streaming: streaming, patience: t.pace.budget}
	if streaming {
		s.patience *= streamPatience
	}
	return s
}

// Moved tells the spin that a step did something.
func (s *Spin) Moved(status Status) {
	p, clock := &s.task.pace, s.clock
	if s.polls > 0 && p.misses.Load() != 0 {
		p.misses.Store(0)
	}
	*s = s.task.Spin(status&Streaming != 0)
	s.clock = clock
	if status&Streaming != 0 {
		s.clock = Now()
	}
}

// Greedy reports whether a caller should let other work have a chance.
func (s *Spin) Greedy() bool { return s.long() || s.polls > 0 && s.task.pool.contended() }

// long reports whether callers have polled the task on and on.
func (s *Spin) long() bool { return int64(s.clock) > s.task.pace.pauseAt.Load() }

// pause gives other work that chance.
func (s *Spin) pause(uncounted int32) {
	if !s.long() {
		s.task.pool.makeWay(!s.streaming)
		return
	}
	s.task.pool.courtesy(uncounted, !s.streaming)
	s.task.pace.pauseAt.Store(int64(Now() + courtesyEvery))
}

// PollsPerStep says how often a step may look for its peer's bytes. Several
// looks in a row find them sooner, unless there is other work for this CPU.
func (s *Spin) PollsPerStep() int {
	if s.polls == 0 || s.task.pace.shared.Load() || s.task.pool.contended() {
		return 1
	}
	return 4
}

// Again follows a step that did nothing, and reports whether another is worth
// making. Otherwise it is time to sleep.
func (s *Spin) Again() bool {
	p := &s.task.pace
	s.polls++
	if s.polls == 1 && (p.budget == 0 || p.skip.Load() > 0 && p.skip.Add(-1) >= 0) {
		return false
	}
	s.clock = Now()
	if s.polls == 1 {
		s.deadline, s.nextYield = s.clock+s.patience, s.clock+yieldEvery
		if away := s.clock - time.Duration(p.spunAt.Swap(int64(s.clock))); away > courtesyEvery && !s.streaming {
			p.pauseAt.Store(int64(s.clock + courtesyEvery))
		}
	}
	if s.clock > s.deadline {
		misses := min(p.misses.Load()+1, maxMisses)
		p.misses.Store(misses)
		p.skip.Store(1<<max(misses-freeMisses, 0) - 1)
		return false
	}
	if (s.clock > s.nextYield || p.shared.Load()) && int64(s.clock) > s.task.pool.yieldAfter.Load() {
		s.yield()
	}
	return true
}

func (s *Spin) yield() {
	sys.Yield()
	after := Now()
	took := after - s.clock
	if took > slowYield {
		s.task.pool.yieldAfter.Store(int64(after + yieldPause))
	}
	if shared := took > usedYield || s.task.pool.oneCPU(); s.task.pace.shared.Load() != shared {
		s.task.pace.shared.Store(shared)
	}
	s.nextYield = after + yieldEvery
}
