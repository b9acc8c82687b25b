package queue

import (
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Persist follows the queue's earlier work, but waiting for that work would cost a round trip. So a Persist
// is sent before its turn if the owner is sure to see it after the writes. A flush does no harm if those
// writes fail, and its outcome counts only at its turn. Everything in this file runs under the queue's lock.

// An earlyState says how far a Persist has come before its turn.
type earlyState uint8

const (
	notEarly earlyState = iota
	sentEarly
	answeredEarly
)

// maxEarly limits the Persists of one queue that are sent early, and so the search for the next one.
const maxEarly = 1024

// markBeforePersist marks the small changes that a new Persist of t covers, so that the router can send them the same way.
func (q *Queue) markBeforePersist(t *Target) {
	for b := q.unfinished.Back(); b != nil && !b.launched() && t.Storage.Method != ""; b = b.prev() {
		if b.target == t && b.kind.Mutates() && b.size < largeOperation {
			b.beforePersist = true
		}
		if b.barrier {
			return
		}
	}
}

// sendPersistsEarly sends the Persists that are next in turn.
func (q *Queue) sendPersistsEarly() {
	for b, n := q.unstarted, 0; b != nil && b.kind == wire.Persist && n < maxEarly; b, n = b.next(), n+1 {
		if b.early != notEarly {
			continue
		}
		lanes, ok := b.mayGoEarly()
		if !ok || b.first <= q.cancelled {
			return
		}
		b.seal()
		b.After = lanes
		b.early = sentEarly
		q.launch(b)
	}
}

// mayGoEarly reports whether the Persist's own link already has every earlier batch that could change its bytes.
// If so, it returns the lanes that those batches have taken.
func (b *batch) mayGoEarly() (lanes uint32, ok bool) {
	t := b.target
	if admitted, _ := t.admits(); !admitted || b.invalid != nil {
		return 0, false
	}
	route := t.Router.Route(Request{Kind: wire.Persist})
	if !route.OrdersPersists {
		return 0, false
	}
	for earlier := b.prev(); earlier != nil; earlier = earlier.prev() {
		switch {
		case earlier.mayStoreResultsIn(t.Storage):
			return 0, false
		case !earlier.kind.Mutates():
		case earlier.kind.IsMessage(): // It changes no region, and has no lane while it waits for credit.
		case earlier.launched() && earlier.route.Link == route.Link:
			// Its target may be another region, which the owner has registered over the same file.
			lanes |= earlier.Lanes()
		case earlier.target.Storage.ID == t.Storage.ID:
			return 0, false
		}
	}
	return lanes, true
}

// mayStoreResultsIn reports whether the batch's destinations could lie in a mapping of s that this process has.
func (b *batch) mayStoreResultsIn(s diag.Storage) bool {
	if b.kind != wire.Read && b.kind&wire.Fetch == 0 {
		return false
	}
	return b.local == nil || b.local.Memory.Medium == memory.Borrowed || b.local.Memory.Storage.ID == s.ID
}

// giveTurnToEarly settles a Persist that was sent early, unless it is still wanted and still in flight.
func (q *Queue) giveTurnToEarly(b *batch, skipped bool) {
	answered := b.early == answeredEarly
	b.early = notEarly
	switch {
	case skipped:
		q.failFirst(b, 1, errs.ErrSkipped)
	case b.first <= q.cancelled:
		q.failFirst(b, 1, q.cancelErr)
	case !answered:
		return
	case b.Err != nil:
		q.failFirst(b, 1, b.Err)
	}
	b.task.Wake()
	withdrawn := !answered && b.route.Link.Abandon(&b.Batch, 1) == transport.Withdrawn
	if withdrawn {
		b.exit()
	}
	q.remove(b)
	if answered || withdrawn {
		q.recycle(b)
	}
}
