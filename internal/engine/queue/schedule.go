package queue

import (
	"errors"
	"slices"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// Everything here runs under the queue's lock.

// inFlight is a task, and how many of the queue's batches depend on it.
type inFlight struct {
	task    *progress.Task
	batches int
	bulky   bool
	// What it has been given since it was last nudged.
	fresh, freshBytes int
}

// worthNudging keeps large operations that follow others from having a system call each.
func (f *inFlight) worthNudging() bool {
	return !f.bulky || f.batches <= f.fresh || f.freshBytes >= maxUnpacked
}

// advance takes in what has finished, and starts what now may.
func (q *Queue) advance() {
	q.reap()
	if q.poked.Load() {
		q.poked.Store(false)
		q.held = slices.DeleteFunc(q.held, q.start)
		q.reap()
	}
	for b := q.unstarted; b != nil && (!b.barrier || b == q.head); b = q.unstarted {
		q.unstarted = b.next
		if skipped := q.skips(b); b.ahead != notAhead {
			q.takeTurn(b, skipped)
		} else if b.seal(); skipped && b.mistake == nil {
			q.drop(b, errs.ErrSkipped)
		} else if !q.start(b) {
			q.held = append(q.held, b)
		}
		q.reap()
	}
	if q.unstarted != nil {
		q.sendAhead()
	}
	if len(q.watchers) > 0 {
		q.tellWatchers()
	}
}

// skips reports whether b is, or follows, a barrier behind a failure that no wait had reported when b was posted.
func (q *Queue) skips(b *batch) bool {
	if q.skipFrom <= q.reportedAt && b.first > q.reportedAt {
		q.skipFrom = 0
	}
	if b.barrier && (b.first <= q.reportedAt || q.failures.before(b.first)) {
		q.skipFrom = b.first
	}
	return q.skipFrom != 0
}

// start gives a sealed batch to its link, or fails it. It reports false if the batch has to wait.
func (q *Queue) start(b *batch) bool {
	if b.mistake != nil {
		q.drop(b, b.mistake)
		return true
	}
	if b.first <= q.cut {
		n := b.upTo(q.cut)
		if n == len(b.numbers) {
			q.drop(b, q.cutBy)
			return true
		}
		q.report(b, n, q.cutBy)
		b.trim(n)
		b.first, b.reported = q.cut+1, 0
	}
	peer := b.target.Peer
	admitted, err := b.admit()
	if !admitted && err == nil {
		peer.Gate().Await(q)
		admitted, err = b.admit()
	}
	if admitted && b.local != nil && !b.local.Borrow(q) {
		err = errLocalClosed
	}
	if err != nil {
		q.drop(b, err)
	} else if admitted {
		q.launch(b)
	}
	return admitted || err != nil
}

func (q *Queue) launch(b *batch) {
	b.stage.Store(flying)
	b.link = b.way()
	b.task = b.link.Post(&b.Batch)
	if b.task != nil {
		q.depend(b, 1)
	}
}

func (b *batch) admit() (bool, error) {
	peer := b.target.Peer
	if err := peer.Err(); err != nil {
		return false, err
	}
	return peer.Gate().Open(), nil
}

func (q *Queue) depend(b *batch, delta int) {
	i := slices.IndexFunc(q.tasks, func(f inFlight) bool { return f.task == b.task })
	if i < 0 {
		i, q.tasks = len(q.tasks), append(q.tasks, inFlight{task: b.task})
	}
	f := &q.tasks[i]
	f.bulky = f.bulky || b.size >= alone || b.kind == wire.Persist // That is worth a longer spin too.
	if delta > 0 {
		f.fresh, f.freshBytes = f.fresh+1, f.freshBytes+b.size*len(b.Offs)
	}
	f.batches += delta
	if f.batches == 0 {
		q.tasks = slices.Delete(q.tasks, i, i+1)
	}
}

// reap retires the batches that their links have finished with.
func (q *Queue) reap() {
	if q.landed.Load() == nil {
		return
	}
	for b := q.landed.Swap(nil); b != nil; {
		next := b.nextLanded
		if b.ahead != notAhead {
			q.hold(b)
			b = next
			continue
		}
		if b.listed {
			for i := b.reported; b.Err != nil && i < len(b.numbers); i++ {
				if b.Failed(i) {
					q.fail(b, i, b.explain())
				}
			}
			q.remove(b)
		}
		q.recycle(b)
		b = next
	}
}

// explain returns the batch's error. A mapping knows only that it is gone, not why.
func (b *batch) explain() error {
	gone := b.target.Gone()
	if gone == nil || b.link == b.target.Engine && b.link != b.target.Shortcut {
		return b.Err
	}
	if b.Err == errs.ErrRevoked || b.link != b.target.Shortcut && !errors.Is(b.Err, errs.ErrUncertain) {
		return gone
	}
	return b.Interrupted(gone)
}

func (q *Queue) fail(b *batch, i int, err error) {
	b.failures++
	q.failures.add(failure{b.numbers[i], b.target, b.kind, int64(b.Offs[i]), err})
}

// report fails the first n operations, as far as they have not been.
func (q *Queue) report(b *batch, n int, err error) {
	for ; b.reported < n; b.reported++ {
		q.fail(b, b.reported, err)
	}
}

// drop fails a batch that no link has.
func (q *Queue) drop(b *batch, err error) {
	q.report(b, len(b.numbers), err)
	b.exit()
	q.remove(b)
	q.recycle(b)
}

func (q *Queue) append(b *batch) {
	b.prev, b.next, b.listed = q.tail, nil, true
	if q.tail == nil {
		q.head = b
	} else {
		q.tail.next = b
	}
	q.tail = b
	q.length++
	q.charge(b)
	if q.unstarted == nil {
		q.unstarted = b
	}
}

// remove takes b out of the queue's unfinished work.
func (q *Queue) remove(b *batch) {
	if b.prev == nil {
		q.head = b.next
	} else {
		b.prev.next = b.next
	}
	if b.next == nil {
		q.tail = b.prev
	} else {
		b.next.prev = b.prev
	}
	b.prev, b.next, b.listed = nil, nil, false
	q.length--
	q.bytes -= b.charged
	b.charged = 0
	q.stuck = nil
	b.count()
	if b.task != nil {
		q.depend(b, -1)
		b.task = nil
	}
	if b.local != nil && b.stage.Load() != waiting {
		b.local.Return(q)
	}
}

func (q *Queue) recycle(b *batch) {
	clear(b.Bufs)
	b.Reset()
	b.reported, b.failures, b.nextLanded, b.byEngine, b.link = 0, 0, nil, false, nil
	b.stage.Store(waiting)
	free := &q.free[b.class()]
	*free = append(*free, b)
}

// through reports whether everything up to op is finished.
func (q *Queue) through(op Op) bool { return q.head == nil || q.head.first > op }
