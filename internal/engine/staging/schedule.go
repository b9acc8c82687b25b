package staging

import (
	"github.com/yonder-rdma/yonder/internal/memory/file"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// Queues take turns at a stager, a chunk at a time. Everything here runs under the stager's lock.
const (
	// depth is how many chunks one stager keeps under way.
	depth = file.DiskDepth
	// Up to maxDepth, a queue that has none under way starts one all the same.
	// So it does not wait until a slow link or a stalled disk has finished another's.
	maxDepth = 2 * depth
)

// An entry is a stager's record of a batch. It is small, since a queue may have tens of thousands waiting.
type entry struct {
	posted   *transport.Batch
	place    transport.Place[entry] // while it has chunks that have not started
	transfer *transfer              // nil until its first turn
}

// dispatch starts every chunk that may start now.
func (st *Stager) dispatch() {
	var skipped *entry // When the turn comes round to this entry again, no queue can start a chunk.
	for st.waiting.Len() > 0 && st.chunks < maxDepth {
		e := st.waiting.Next()
		if e == skipped {
			return
		}
		if st.chunks < depth || st.chunksOf[e.posted.Flow] == 0 {
			st.waiting.Pass(st.startChunk(e))
			continue
		}
		if skipped == nil {
			skipped = e
		}
		st.waiting.Pass(false)
	}
}

// startChunk gives the next chunk of a batch a goroutine, and reports whether that was its last.
func (st *Stager) startChunk(e *entry) (last bool) {
	if e.transfer == nil {
		e.transfer = newTransfer(st, e.posted)
	}
	c := e.transfer.nextChunk()
	st.count(e.transfer, 1)
	go c.run()
	return e.transfer.planned()
}

// count changes the number of a transfer's chunks that are under way.
func (st *Stager) count(t *transfer, delta int) {
	t.chunks += delta
	st.chunks += delta
	st.chunksOf[t.Flow] += delta
	if st.chunksOf[t.Flow] == 0 {
		delete(st.chunksOf, t.Flow)
	}
}
