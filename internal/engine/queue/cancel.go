package queue

import (
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// cancel ends everything up to op, without waiting for any peer.
func (q *Queue) cancel(op Op, cause error) {
	q.cut, q.cutBy = op, cause
	for b := q.tail; b != nil; b = b.prev {
		if b.first <= op && b.stage.Load() != waiting && b.ahead == notAhead && b.upTo(op) == len(b.numbers) {
			b.announceAbandon()
		}
	}
	for b := q.head; b != nil && b.first <= op; {
		next := b.next
		if b.stage.Load() != waiting && b.ahead == notAhead && q.abandon(b, b.upTo(op), cause) {
			b.first = op + 1
		}
		b = next
	}
	q.poked.Store(true)
	q.advance()
}

// announceAbandon keeps a link from issuing b while it waits for a device to finish with an earlier batch.
// The newest must be announced first, or the link would skip ahead to those that are not yet.
func (b *batch) announceAbandon() {
	if b.reported < len(b.numbers) {
		b.Cancelling.Store(true)
	}
}

// abandon takes the first n operations of b back from its link, and fails them.
// It reports whether b is still among the unfinished work, with the rest.
func (q *Queue) abandon(b *batch, n int, cause error) bool {
	if n <= b.reported {
		return true
	}
	peer := b.target.Peer
	fate := b.link.Abandon(&b.Batch, n)
	if fate == transport.Finished {
		return false
	}
	if fate == transport.Withdrawn {
		if b.stage.Load() == holding { // An earlier cancellation took its first operations, and it will never land.
			peer.Gate().Release()
		}
		q.drop(b, cause)
		return false
	}
	if b.kind.Mutates() {
		// Nothing later may reach the owner while this still could.
		peer.Gate().Hold()
		if !b.stage.CompareAndSwap(flying, holding) {
			peer.Gate().Release()
		}
	}
	if b.task != nil {
		b.task.Wake()
	}
	q.report(b, n, b.Interrupted(cause))
	if n == len(b.numbers) {
		q.remove(b)
	}
	return b.listed
}

// Evict ends the transfers that use a local region which is closing.
func (q *Queue) Evict(r *region.Region) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for b := q.tail; b != nil; b = b.prev {
		if b.stage.Load() != waiting && b.local == r {
			b.announceAbandon()
		}
	}
	for b := q.head; b != nil; {
		next := b.next
		if b.stage.Load() != waiting && b.local == r {
			q.abandon(b, len(b.numbers), errLocalClosed)
		}
		b = next
	}
	q.Wake()
}

var errQueueClosed = errs.Errorf(errs.ErrClosed, "the Queue is closed")

// Close cancels what is unfinished, and returns the failures that no wait has reported.
func (q *Queue) Close() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return nil
	}
	q.closed = true
	q.cancel(q.posts, errQueueClosed)
	q.mode.Store(unwatched)
	if q.timer != nil {
		q.timer.Stop()
	}
	q.forget()
	q.shrink(0)
	return q.failures.report(q.posts)
}
