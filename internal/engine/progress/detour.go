package progress

import (
	"sync/atomic"
	"time"
)

// relief is how often a worker that makes detours is looked in on.
const relief = 2 * time.Millisecond

// Detour has f run after this step, which must be a worker's and report Moved. It is
// for a call that blocks, but seldom for long: waking another thread would cost as much
// again. So a worker with no other task runs f itself, and is replaced if that lasts.
func (t *Task) Detour(f func()) {
	t.sendOff()
	t.detour, t.brief = f, false
}

// BriefDetour is Detour for a call that seldom takes longer than a step. A worker with other tasks runs it itself too.
func (t *Task) BriefDetour(f func()) {
	t.Detour(f)
	t.brief = true
}

// sendOff gives the task's detour, if it has one, to a goroutine of its own.
func (t *Task) sendOff() {
	if t.detour != nil {
		go t.detour()
		t.detour = nil
	}
}

type detours struct {
	count   atomic.Uint64 // odd during one
	seen    atomic.Uint64 // at the last look
	watched atomic.Bool
	timer   *time.Timer // of the looks
}

// makeDetours runs those that the last round has left, and reports whether the caller is still the worker.
func (w *worker) makeDetours() bool {
	for _, t := range w.hot {
		f := t.detour
		t.detour = nil
		if f != nil && !w.detour(f) {
			return false
		}
	}
	return true
}

// detour runs f, and reports whether the caller is still the worker.
func (w *worker) detour(f func()) bool {
	d := &w.detours
	began := d.count.Add(1)
	if !d.watched.Swap(true) { // A timer for each would wake a thread too.
		d.timer.Reset(relief)
	}
	f()
	return d.count.CompareAndSwap(began, began+1)
}

func (w *worker) lookIn() {
	d := &w.detours
	count := d.count.Load()
	if d.seen.Swap(count) == count {
		if count%2 == 1 && d.count.CompareAndSwap(count, count+1) {
			go w.run(true)
		}
		// A detour that has begun meanwhile has left the watching to this timer.
		d.watched.Store(false)
		if d.count.Load()%2 == 0 || d.watched.Swap(true) {
			return
		}
	}
	d.timer.Reset(relief)
}
