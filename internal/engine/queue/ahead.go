package queue

import (
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Persist follows the queue's earlier work, but waiting for that would cost a
// round trip. So it is sent ahead of its turn, where the owner is sure to find it
// behind the writes. A flush does no harm if those fail, and its outcome counts only
// at its turn. Everything here runs under the queue's lock.

// Where a batch is that has not had its turn.
const (
	notAhead = iota
	sentAhead
	answeredAhead
)

// gatherBefore has the small changes that are about to be persisted go the same way as the Persist.
func (q *Queue) gatherBefore(t *Target) {
	for b := q.tail; b != nil && b.stage.Load() == waiting && t.persistsAtOwner(); b = b.prev {
		if b.target == t && b.kind.Mutates() && b.size < alone && t.Required&b.kind.Needs() == 0 {
			b.byEngine = true
		}
		if b.barrier {
			return
		}
	}
}

// maxAhead limits the Persists of one queue that are sent ahead, and so the search for the next.
const maxAhead = 1024

// sendAhead sends the Persists that are next in turn.
func (q *Queue) sendAhead() {
	for b, n := q.unstarted, 0; b != nil && b.kind == wire.Persist && n < maxAhead; b, n = b.next, n+1 {
		if b.ahead != notAhead {
			continue
		}
		lanes, ok := b.mayGoAhead()
		if !ok || b.first <= q.cut {
			return
		}
		b.seal()
		b.After, b.ahead = lanes, sentAhead
		q.launch(b)
	}
}

// mayGoAhead reports whether all that could change a Persist's bytes is with its own link, and on which lanes.
func (b *batch) mayGoAhead() (lanes uint32, ok bool) {
	t := b.target
	if b.mistake != nil || !t.persistsAtOwner() || t.Peer.Err() != nil || !t.Peer.Gate().Open() {
		return 0, false
	}
	for e := b.prev; e != nil; e = e.prev {
		switch {
		case e.mayFill(t.Storage):
			return 0, false
		case !e.kind.Mutates():
		case e.stage.Load() != waiting && e.link == t.Engine: // The owner may have registered its mapping as plain memory.
			lanes |= e.Lanes()
		case e.target.Storage.ID == t.Storage.ID:
			return 0, false
		}
	}
	return lanes, true
}

// mayFill reports whether a batch's results may land in a mapping of s that this process has.
func (b *batch) mayFill(s diag.Storage) bool {
	if b.kind != wire.Read && b.kind&wire.Fetch == 0 {
		return false
	}
	return b.local == nil || b.local.Memory.Medium == memory.Borrowed || b.local.Memory.Storage.ID == s.ID
}

// hold keeps the outcome of a batch that has landed ahead of its turn.
func (q *Queue) hold(b *batch) {
	b.ahead = answeredAhead
	if b.task != nil {
		q.depend(b, -1)
		b.task = nil
	}
}

// takeTurn gives its turn to a batch that went ahead.
func (q *Queue) takeTurn(b *batch, skipped bool) {
	answered := b.ahead == answeredAhead
	b.ahead = notAhead
	switch {
	case skipped:
		q.report(b, 1, errs.ErrSkipped)
	case b.first <= q.cut:
		q.report(b, 1, q.cutBy)
	case !answered:
		return
	case b.Err != nil:
		q.report(b, 1, b.Err)
	}
	if b.task != nil {
		b.task.Wake()
	}
	withdrawn := !answered && b.link.Abandon(&b.Batch, 1) == transport.Withdrawn
	if withdrawn {
		b.exit()
	}
	q.remove(b)
	if answered || withdrawn {
		q.recycle(b)
	}
}
