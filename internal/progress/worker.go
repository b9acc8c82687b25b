package progress

import (
	"sync"
	"sync/atomic"
	_ "unsafe"
)

// goyield is runtime.Gosched, except that it goes behind this processor's goroutines
// only, and not behind all that have been preempted. The runtime keeps it for
// such use: see go.dev/issue/67401.
//
//go:linkname goyield runtime.goyield
func goyield()

// A worker steps its busy tasks in turn, so that none starves another.
type worker struct {
	pool *Pool
	bell chan struct{}
	load atomic.Int32 // tasks that it has, or is about to have
	hot  []*Task

	mu    sync.Mutex
	given []*Task
	news  atomic.Bool
}

func (w *worker) give(t *Task) {
	w.load.Add(1)
	w.mu.Lock()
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
	for _, t := range w.given {
		t.spin = t.Spin(false)
	}
	w.hot = append(w.hot, w.given...)
	clear(w.given)
	w.given = w.given[:0]
}

func (w *worker) run() {
	for {
		select {
		case <-w.bell:
		case <-w.pool.stop:
			return
		}
		w.pool.busy.Add(1)
		w.work()
		w.pool.busy.Add(-1)
	}
}

func (w *worker) work() {
	courtesyAt := Now() + courtesyEvery
	for round := 1; len(w.hot) > 0 || w.news.Load(); round++ {
		if w.news.Load() {
			w.collect()
		}
		all, crowd := Waiting, false
		kept := w.hot[:0]
		for _, t := range w.hot {
			status := w.turn(t)
			crowd = crowd || status&Woke != 0 && t.callers.Load() > 1
			if all |= status; status != Idle {
				kept = append(kept, t)
			}
		}
		clear(w.hot[len(kept):])
		if w.hot = kept; len(kept) == 0 {
			continue
		}
		// Those that were woken are queued behind this goroutine. The next
		// requests of a crowd can go out together if it runs before the next step.
		if crowd {
			goyield()
		} else if all&Woke != 0 {
			w.pool.makeWay()
		}
		if (all&Streaming != 0 || round%8 == 0) && Now() > courtesyAt {
			w.shed()
			w.pool.courtesy(0)
			courtesyAt = Now() + courtesyEvery
		}
	}
}

// shed gives a task to a worker that has none.
func (w *worker) shed() {
	if last := len(w.hot) - 1; last > 0 {
		if other := w.pool.idlest(); other.load.Load() == 0 {
			other.give(w.hot[last])
			w.hot[last], w.hot = nil, w.hot[:last]
			w.load.Add(-1)
		}
	}
}

// turn steps a task, and returns Idle if the worker has let go of it.
func (w *worker) turn(t *Task) Status {
	wakes := t.wakes.Load()
	if status := t.turn(len(w.hot) == 1); status != Idle {
		return status
	}
	if t.wakes.CompareAndSwap(wakes, 0) {
		w.load.Add(-1)
		return Idle
	}
	t.spin = t.Spin(false)
	return Waiting
}
