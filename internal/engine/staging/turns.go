package staging

import (
	"github.com/yonder-rdma/yonder/internal/memory/file"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// Queues take turns at a mover, a chunk at a time. Everything here runs under the mover's lock.
const (
	// depth is how many chunks one mover keeps under way.
	depth = file.DiskDepth
	// Up to maxDepth, a queue that has none under way starts one all the same.
	// So it does not wait until a slow link or a stalled disk has finished another's.
	maxDepth = 2 * depth
)

// An entry is a mover's record of a batch. It is small, since a queue may have tens of thousands waiting.
type entry struct {
	posted *transport.Batch
	place  transport.Place[entry] // while it has chunks that have not started
	job    *job                   // nil until its first turn
}

// dispatch starts every chunk that may start now.
func (m *Mover) dispatch() {
	var skipped *entry // The circle is left as it was, once it has come round to this one again.
	for m.waiting.Len() > 0 && m.chunks < maxDepth {
		e := m.waiting.Next()
		if e == skipped {
			return
		}
		if m.chunks < depth || m.chunksOf[e.posted.Flow] == 0 {
			m.waiting.Pass(m.startChunk(e))
			continue
		}
		if skipped == nil {
			skipped = e
		}
		m.waiting.Pass(false)
	}
}

// startChunk gives the next chunk of a batch a goroutine, and reports whether that was its last.
func (m *Mover) startChunk(e *entry) (last bool) {
	if e.job == nil {
		e.job = newJob(m, e.posted)
	}
	c := e.job.nextChunk()
	m.count(e.job, 1)
	go c.run()
	return e.job.planned()
}

// count changes the number of a job's chunks that are under way.
func (m *Mover) count(j *job, delta int) {
	j.chunks += delta
	m.chunks += delta
	m.chunksOf[j.Flow] += delta
	if m.chunksOf[j.Flow] == 0 {
		delete(m.chunksOf, j.Flow)
	}
}
