// Package staging moves bytes that the CPU cannot reach, or should not by faults: a GPU's memory, and files on disks.
//
// It cuts a batch into chunks, and gives each, in its turn, a goroutine that takes it from end to end: straight where the
// two ends allow, and otherwise through a buffer in host memory. Many chunks are under way, and so their steps overlap.
package staging

import (
	"sync"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// A Mover is a link to a region, for the batches that Needs says it has to move. It passes the others on.
type Mover struct {
	Far transport.Link
	// Near is the region, if it is in this process.
	Near *region.Region
	// FellBack, if set, is told of each better way to a disk that was refused.
	FellBack func(path string, cause *diag.Finding)

	mu       sync.Mutex
	entries  map[*transport.Batch]*entry // of the unfinished batches
	waiting  transport.Turns[entry]
	chunks   int            // under way
	chunksOf map[uint64]int // the same, by flow
}

// Needs reports whether a link could not do a batch by itself, given its local region and the mover's Near.
func Needs(local, near *region.Region) bool {
	if near != nil && (near.Memory.GPU != nil || local != nil && near.Memory.Disk != nil) {
		return true
	}
	return local != nil && (local.Memory.GPU != nil || local.Memory.Stalls())
}

// allows reports whether a way has no refusal, and tells FellBack of one.
func (m *Mover) allows(path string, refusal *diag.Finding) bool {
	if refusal != nil && m.FellBack != nil {
		m.FellBack(path, refusal)
	}
	return refusal == nil
}

// Post starts b.
func (m *Mover) Post(b *transport.Batch) *progress.Task {
	if !Needs(b.Local, m.Near) {
		return m.Far.Post(b)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.entries == nil {
		m.entries, m.chunksOf = map[*transport.Batch]*entry{}, map[uint64]int{}
	}
	e := &entry{posted: b}
	m.entries[b], b.Lane = e, transport.SmallLane
	m.waiting.Add(b.Flow, e, &e.place)
	m.dispatch()
	return nil
}

// Abandon waits for what a disk or a GPU is doing to b's own buffers, but not for a peer.
// The chunks take back what they have given to the far link, and b is finished once that has none of it.
func (m *Mover) Abandon(b *transport.Batch, n int) transport.Fate {
	if !Needs(b.Local, m.Near) {
		return m.Far.Abandon(b, n)
	}
	whole := n == len(b.Offs)
	j, fate := m.withhold(b, n)
	if j == nil {
		return fate
	}
	j.touching.Lock()
	j.cut = max(j.cut, n)
	j.touching.Unlock()
	j.change(func() {
		if whole && !j.isAbandoned() {
			close(j.abandoned)
		}
	})
	return fate
}

// withhold keeps b's first n operations from starting. It returns b's job, if some may have started already.
func (m *Mover) withhold(b *transport.Batch, n int) (*job, transport.Fate) {
	m.mu.Lock()
	defer m.mu.Unlock()
	e := m.entries[b]
	if e == nil {
		return nil, transport.Finished
	}
	whole := n == len(b.Offs)
	if whole {
		m.waiting.Remove(&e.place)
	}
	if e.job != nil {
		return e.job, transport.Detached
	}
	if whole {
		delete(m.entries, b)
		return nil, transport.Withdrawn
	}
	b.Cut = max(b.Cut, n)
	return nil, transport.Detached
}
