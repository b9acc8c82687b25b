// Package progress decides who runs the engine, and when it spins or sleeps.
//
// The engine is a set of state machines that never block. A caller that waits
// for one steps it in its own goroutine, since a hand-over to another costs
// more than a round trip on loopback. When nobody does, a worker takes over.
package progress

import (
	"sync/atomic"
)

// A Status is the outcome of one step: Waiting, Idle, or Moved with flags.
type Status uint8

// The outcomes.
const (
	Waiting   Status = 0      // for the peer
	Idle      Status = 1 << 0 // nothing is left until the next Wake
	Moved     Status = 1 << 1 // some work was done
	Streaming Status = 1 << 2 // the next may take a large transfer's time
	Woke      Status = 1 << 3 // a goroutine of the program can now run
)

// A Job is a state machine. Its methods may be called from any goroutine.
type Job interface {
	// Step does a bounded amount of work, and never blocks.
	// It may poll that many times for something to do.
	Step(polls int) Status
	// Sleep follows a step that was Waiting. It arranges for the task to be
	// woken as soon as another step could do something.
	Sleep()
}

// A Task is a job and the means to get it run.
type Task struct {
	job    Job
	number int
	pool   *Pool
	pace   pace

	callers    atomic.Int32 // goroutines that wait for the job, asleep or not
	attendants atomic.Int32 // goroutines that are stepping it
	owed       atomic.Bool  // the worker let go of it before it was Idle
	wakes      atomic.Int64 // since a worker last let go of it

	// The worker's own.
	spin   Spin
	detour func()
	brief  bool // the detour is
}

// Wake has a worker step the job until it is Idle.
func (t *Task) Wake() {
	if t.wakes.Add(1) == 1 {
		t.pool.roomiest().give(t)
	}
}

// Enter counts the caller as waiting for the job, until Exit. It reports
// whether there is a core for each such caller to spin on. If not, they should
// all sleep, and a worker then sends their requests together.
func (t *Task) Enter() (uncrowded bool) { return t.callers.Add(1) <= t.spinners() }

// Full reports whether one more caller would make a crowd.
func (t *Task) Full() bool { return t.callers.Load() >= t.spinners() }

func (t *Task) spinners() int32 { return max(t.pool.procs.Load()/2, 1) }

// Exit ends an Enter.
func (t *Task) Exit() { t.callers.Add(-1) }

// Entered reports whether any caller waits for the job.
func (t *Task) Entered() bool { return t.callers.Load() > 0 }

// Parallel reports whether there are enough processors for n workers to beat one caller.
func (t *Task) Parallel(n int) bool { return n > 1 && t.pool.procs.Load() > 2 }

// attend says that the caller will step the job until leave, so that no worker need.
func (t *Task) attend() { t.attendants.Add(1) }

// leave gives back to the workers what was theirs.
func (t *Task) leave() {
	if t.attendants.Add(-1) == 0 && t.owed.Load() && t.owed.Swap(false) {
		t.Wake()
	}
}

// Nudge sends what has been posted, or leaves that to a worker if it cannot now.
func (t *Task) Nudge() {
	t.attend()
	status := t.job.Step(1)
	t.leave()
	if status == Waiting {
		t.Wake()
	}
}

// Breathe gives other work a chance, for a caller that nudges large transfers on and on.
func (t *Task) Breathe() {
	spin := t.Spin(true)
	spin.clock = Now()
	if spin.Greedy() {
		spin.pause(1)
	}
}

// Watch wakes the task once when fd can be read, or written.
func (t *Task) Watch(fd int, read, write bool) error { return t.pool.poller.watch(t, fd, read, write) }

// Unwatch ends a Watch. It must come before fd is closed.
func (t *Task) Unwatch(fd int) { t.pool.poller.unwatch(fd) }

// turn steps the task for a worker, and returns Idle when the worker is to let go of it.
func (t *Task) turn(alone bool) Status {
	if t.attendants.Load() > 0 {
		t.owed.Store(true)
		if t.attendants.Load() > 0 {
			return Idle
		}
	}
	polls := 1
	if alone {
		polls = t.spin.PollsPerStep()
	}
	status := t.job.Step(polls)
	switch status {
	case Idle:
		t.owed.Store(false)
	case Waiting:
		if !t.spin.Again() {
			// A caller that steps the job may change what it waits for.
			t.owed.Store(true)
			t.job.Sleep()
			return Idle
		}
	default:
		t.spin.Moved(status)
	}
	return status
}
