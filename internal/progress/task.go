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
	Step() Status
	// Sleep follows a step that was Waiting. It arranges for the task to be
	// woken as soon as another step could do something.
	Sleep()
}

// A Task is a job and the means to get it run.
type Task struct {
	job    Job
	number int
	worker *worker
	pace   pace

	callers    atomic.Int32 // goroutines that wait for the job, asleep or not
	attendants atomic.Int32 // goroutines that are stepping it
	owed       atomic.Bool  // the worker let go of it before it was Idle
	woken      atomic.Bool

	// The worker's own.
	hot  bool
	spin Spin
}

// Wake has the worker step the job until it is Idle.
func (t *Task) Wake() {
	if !t.woken.Swap(true) {
		t.worker.add(t)
	}
}

// Enter counts the caller as waiting for the job, until Exit. It reports
// whether there is a core for each such caller to spin on. If not, they should
// all sleep, and the worker then sends their requests together.
func (t *Task) Enter() (uncrowded bool) {
	return t.callers.Add(1) <= t.worker.pool.spinners.Load()
}

// Exit ends an Enter.
func (t *Task) Exit() { t.callers.Add(-1) }

// Entered reports whether any caller waits for the job.
func (t *Task) Entered() bool { return t.callers.Load() > 0 }

// Attend says that the caller will step the job until Leave, so that the worker need not.
func (t *Task) Attend() { t.attendants.Add(1) }

// Step steps the job for a caller that attends it.
func (t *Task) Step() Status { return t.job.Step() }

// Leave ends an Attend, and gives back to the worker what was the worker's.
func (t *Task) Leave() {
	if t.attendants.Add(-1) == 0 && t.owed.Load() && t.owed.Swap(false) {
		t.Wake()
	}
}

// Nudge steps the job once, which sends what has been posted if there is room.
func (t *Task) Nudge() {
	t.Attend()
	t.job.Step()
	t.Leave()
}

// Watch wakes the task once when fd can be read, or written.
func (t *Task) Watch(fd int, read, write bool) error {
	return t.worker.poller.watch(t, fd, read, write)
}

// Unwatch ends a Watch. It must come before fd is closed.
func (t *Task) Unwatch(fd int) { t.worker.poller.unwatch(fd) }
