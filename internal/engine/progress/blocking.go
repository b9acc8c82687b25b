package progress

import (
	"sync/atomic"
	"time"
)

// A step must not block, so it leaves a call that may block, such as a flush to disk, to run after it.
// Such calls are mostly short, and waking another thread would double their cost. So the worker makes
// the call itself, and a watchdog replaces the worker's goroutine if the call lasts.

// watchdogInterval is how often the watchdog checks a worker that makes blocking calls.
const watchdogInterval = 2 * time.Millisecond

// RunBlocking has f run after the current step, which must be a worker's and must report Moved.
// The worker runs f itself if it has no other task, and otherwise starts a goroutine for it.
func (t *Task) RunBlocking(f func()) {
	t.spawnBlocking()
	t.blocking = f
	t.brief = false
}

// RunBrieflyBlocking is RunBlocking for a call that seldom takes longer than a step.
// The worker runs f itself even if it has other tasks.
func (t *Task) RunBrieflyBlocking(f func()) {
	t.RunBlocking(f)
	t.brief = true
}

// spawnBlocking runs the task's blocking call, if it has one, in a new goroutine.
func (t *Task) spawnBlocking() {
	if t.blocking != nil {
		go t.blocking()
		t.blocking = nil
	}
}

// A watchdog notices that a worker is stuck in a blocking call.
type watchdog struct {
	calls atomic.Uint64 // counts the starts and ends of calls, so it is odd during one
	seen  atomic.Uint64 // calls, at the last check
	armed atomic.Bool
	timer *time.Timer
}

// runBlockingCalls runs the calls that the last round of steps has left.
// It reports false if another goroutine has replaced this one meanwhile.
func (w *worker) runBlockingCalls() bool {
	d := &w.watchdog
	for _, t := range w.active {
		call := t.blocking
		if call == nil {
			continue
		}
		t.blocking = nil
		began := d.calls.Add(1)
		if !d.armed.Swap(true) { // Setting the timer for every call would wake a thread each time.
			d.timer.Reset(watchdogInterval)
		}
		call()
		if !d.calls.CompareAndSwap(began, began+1) {
			return false
		}
	}
	return true
}

// replaceIfStuck is the watchdog's check. It starts a new goroutine for a worker that has been in one call
// since the last check, and it disarms the watchdog once the worker has stopped making calls.
func (w *worker) replaceIfStuck() {
	d := &w.watchdog
	calls := d.calls.Load()
	if d.seen.Swap(calls) == calls {
		if calls%2 == 1 && d.calls.CompareAndSwap(calls, calls+1) {
			go w.run(true)
		}
		d.armed.Store(false)
		// A call that has just begun may have found the watchdog armed, and then relies on this timer.
		if d.calls.Load()%2 == 0 || d.armed.Swap(true) {
			return
		}
	}
	d.timer.Reset(watchdogInterval)
}
