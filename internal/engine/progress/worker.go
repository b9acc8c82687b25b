package progress

import (
	"sync"
	"sync/atomic"
	"time"
	_ "unsafe"
)

// Yield is runtime.Gosched, except that it goes behind this processor's goroutines
// only, and not behind all that have been preempted. The runtime keeps it for
// such use: see go.dev/issue/67401.
//
//go:linkname Yield runtime.goyield
func Yield()

// A worker that has found work in every round for fullAfter counts as full for fullFor.
const (
	fullAfter = 2 * time.Millisecond
	fullFor   = 20 * time.Millisecond
)

// A worker steps its busy tasks in turn, so that none starves another.
type worker struct {
	pool    *Pool
	bell    chan struct{}
	load    atomic.Int32 // tasks that it has, or is about to have
	hot     []*Task
	detours detours

	fullUntil atomic.Int64 // as Now gives it

	mu     sync.Mutex
	given  []*Task
	called bool // and not yet running
	news   atomic.Bool
}

func (w *worker) give(t *Task) {
	w.mu.Lock()
	if w.load.Add(1) == 1 && !w.called {
		w.called = true
		w.pool.queued.Add(1)
	}
	w.given = append(w.given, t)
	w.news.Store(true)
	w.mu.Unlock()
	select {
	case w.bell <- struct{}{}:
	default:
	}
}

// collect makes the tasks that it was given hot.
func (w *worker) collect() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.news.Store(false)
	if w.called {
		w.called = false
		w.pool.queued.Add(-1)
	}
	for _, t := range w.given {
		t.spin = t.Spin(false)
	}
	w.hot = append(w.hot, w.given...)
	clear(w.given)
	w.given = w.given[:0]
}

// run is the worker's life, or the rest of it for a goroutine that replaces another at work.
func (w *worker) run(working bool) {
	for ; ; working = false {
		if !working {
			select {
			case <-w.bell:
			case <-w.pool.stop:
				w.pool.running.Done()
				return
			}
			w.pool.busy.Add(1)
		}
		if !w.work() {
			return
		}
		w.pool.busy.Add(-1)
	}
}

// work reports false if the goroutine has been replaced.
func (w *worker) work() bool {
	slackAt, slack := Now(), false
	courtesyAt := slackAt + courtesyEvery
	for round := 1; len(w.hot) > 0 || w.news.Load(); round++ {
		if w.news.Load() {
			w.collect()
		}
		all, crowd, detour := Waiting, false, false
		kept := w.hot[:0]
		for _, t := range w.hot {
			status := w.turn(t)
			crowd = crowd || status&Woke != 0 && t.callers.Load() > 1
			detour = detour || status != Idle && t.detour != nil // An idle task may be another worker's by now.
			all |= status
			if status != Idle {
				kept = append(kept, t)
			}
		}
		clear(w.hot[len(kept):])
		w.hot = kept
		if len(kept) == 0 {
			continue
		}
		if detour {
			if !w.makeDetours() {
				return false
			}
			all |= Streaming // It has taken as long.
		}
		// Those that were woken are queued behind this goroutine. The next
		// requests of a crowd can go out together if it runs before the next step.
		if crowd {
			Yield()
		} else if all&Woke != 0 || all&Moved == 0 && w.pool.contended() {
			w.pool.makeWay(true)
		}
		slack = slack || all&Moved == 0
		if all&Streaming == 0 && round%8 != 0 {
			continue
		}
		now := Now()
		if slack || now > slackAt+fullAfter {
			if !slack {
				w.shed()
			}
			slackAt, slack = now, false
		}
		if now > courtesyAt {
			w.pool.courtesy(0, true)
			courtesyAt = Now() + courtesyEvery
		}
	}
	return true
}

// shed marks the worker as full, and gives a task to one that has time or has fewer.
func (w *worker) shed() {
	now := Now()
	w.fullUntil.Store(int64(now + fullFor))
	last, other := len(w.hot)-1, w.pool.roomiest()
	if last > 0 && other != w && (int(other.load.Load()) < last || int64(now) >= other.fullUntil.Load()) {
		other.give(w.hot[last])
		w.hot[last], w.hot = nil, w.hot[:last]
		w.load.Add(-1)
	}
}

// turn steps a task, and returns Idle if the worker has let go of it.
func (w *worker) turn(t *Task) Status {
	t.sendOff() // A worker that was replaced may have left one.
	wakes := t.wakes.Load()
	if status := t.turn(len(w.hot) == 1); status != Idle {
		if t.detour != nil && (len(w.hot) > 1 && !t.brief || w.pool.manual) {
			t.sendOff()
		}
		return status
	}
	if t.wakes.CompareAndSwap(wakes, 0) {
		w.load.Add(-1)
		return Idle
	}
	t.spin = t.Spin(false)
	return Waiting
}
