package queue

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
)

// lingering is how long posts gather before they start by themselves.
const lingering = 500 * time.Microsecond

// The modes say who must hear when a batch lands or a gate rings.
const (
	unwatched = iota // the next call will look
	asleep           // the poster
	eager            // the timer, since work or a watcher depends on it
)

// A watcher is a channel to close when everything up to op is finished.
type watcher struct {
	op Op
	ch chan struct{}
}

// Wake tells the queue that held work may be able to start.
func (q *Queue) Wake() {
	q.poked.Store(true)
	q.alert()
}

// setMode looks first, since a store costs far more.
func (q *Queue) setMode(mode int32) {
	if q.mode.Load() != mode {
		q.mode.Store(mode)
	}
}

func (q *Queue) alert() {
	switch q.mode.Load() {
	case asleep:
		select {
		case q.bell <- struct{}{}:
		default:
		}
	case eager:
		q.timer.Reset(0)
	}
}

// arm makes sure that the queue's work goes on if the poster makes no further call.
func (q *Queue) arm() {
	if q.armed {
		return
	}
	delay := lingering
	if q.habit.walks { // For others the timer is only a safeguard, and not worth a system call.
		delay = q.node.Workers.Punctual(lingering / 2)
	}
	q.armed = true
	if q.timer == nil {
		q.timer = time.AfterFunc(delay, q.tick)
	} else {
		q.timer.Reset(delay)
	}
}

func (q *Queue) tick() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.armed = false
	if q.attended || q.closed {
		return
	}
	q.sealBehindPoster()
	q.advance()
	for _, f := range q.tasks {
		f.task.Wake()
	}
	q.keepWatch()
}

// sealBehindPoster seals the batches that the poster may be adding to at this moment.
func (q *Queue) sealBehindPoster() {
	// Those that are open come last, since each call seals all that there are.
	var first *batch
	for b := q.tail; b != nil && b.sealed == 0; b = b.prev {
		atomic.StoreUint32(&b.sealed, 1)
		first = b
	}
	if first != nil {
		memops.AwaitPublishers()
	}
	for b := first; b != nil; b = b.next {
		b.taken = atomic.LoadUint64(&b.n)
	}
}

// push starts what can start, and sends what fits. Workers take over at once
// where a watcher needs them, and with large transfers if asked.
func (q *Queue) push(background bool) {
	var streaming *progress.Task
	q.mu.Lock()
	q.advance()
	for i := range q.tasks {
		f := &q.tasks[i]
		if f.fresh > 0 && (background || f.worthNudging()) {
			f.fresh, f.freshBytes = 0, 0
			f.task.Nudge()
			if f.bulky {
				streaming = f.task
			}
		}
		if background && f.bulky || len(q.watchers) > 0 {
			f.task.Wake()
		}
	}
	q.leave()
	q.mu.Unlock()
	if streaming != nil {
		streaming.Breathe()
	}
}

// leave ends a call by the poster.
func (q *Queue) leave() {
	q.attended = false
	if q.head != nil {
		q.arm()
	}
	q.keepWatch()
}

func (q *Queue) keepWatch() {
	if q.unstarted == nil && len(q.held) == 0 && len(q.watchers) == 0 {
		q.setMode(unwatched)
		return
	}
	q.mode.Store(eager)
	if q.alerted() {
		q.alert()
	}
}

// Ready starts what has been posted, and returns a channel that is closed when all of it is finished.
func (q *Queue) Ready() <-chan struct{} {
	q.mu.Lock()
	if n := len(q.watchers); n == 0 || q.watchers[n-1].op != q.posts {
		q.watchers = append(q.watchers, watcher{q.posts, make(chan struct{})})
	}
	ch := q.watchers[len(q.watchers)-1].ch
	q.mu.Unlock()
	q.Flush()
	return ch
}

func (q *Queue) tellWatchers() {
	q.watchers = slices.DeleteFunc(q.watchers, func(w watcher) bool {
		done := q.through(w.op)
		if done {
			close(w.ch)
		}
		return done
	})
}
