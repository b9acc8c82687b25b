// Package stage moves bytes that the CPU cannot reach, or should not by faults: a GPU's memory, and files on disks.
//
// It cuts a batch into chunks, and gives each a goroutine that takes it from end to end: straight where the two ends
// allow, and otherwise through a buffer in host memory. Many chunks are under way, and so their steps overlap.
package stage

import (
	"sync"

	"github.com/yonder-rdma/yonder/internal/finding"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/progress"
	"github.com/yonder-rdma/yonder/internal/region"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// depth is how many chunks one mover has under way.
const depth = memory.DiskDepth

// A Mover is a link to a region, for the batches that Needs says it has to move. It passes the others on.
type Mover struct {
	Far transport.Link
	// Near is the region, if it is in this process.
	Near *region.Region
	// FellBack, if set, is told of each better way to a disk that was refused.
	FellBack func(path string, cause *finding.Finding)

	mu    sync.Mutex
	turns chan struct{}
	jobs  map[*transport.Batch]*job
}

// Needs reports whether a link could not do a batch by itself, given its local region and the mover's Near.
func Needs(local, near *region.Region) bool {
	if near != nil && (near.Memory.GPU != nil || local != nil && near.Memory.Disk != nil) {
		return true
	}
	return local != nil && (local.Memory.GPU != nil || local.Memory.Stalls())
}

// allows reports whether a way has no refusal, and tells FellBack of one.
func (m *Mover) allows(path string, refusal *finding.Finding) bool {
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
	j := newJob(m, b)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.jobs == nil {
		m.jobs, m.turns = map[*transport.Batch]*job{}, make(chan struct{}, depth)
	}
	m.jobs[b], b.Lane = j, transport.SmallLane
	go j.run()
	return nil
}

// Abandon waits for what a disk or a GPU is doing to b's own buffers, but not for a peer.
func (m *Mover) Abandon(b *transport.Batch, n int) transport.Fate {
	if !Needs(b.Local, m.Near) {
		return m.Far.Abandon(b, n)
	}
	m.mu.Lock()
	j := m.jobs[b]
	if m.mu.Unlock(); j == nil {
		return transport.Finished
	}
	j.touching.Lock()
	j.cut = max(j.cut, n)
	j.touching.Unlock()
	j.change(func() { j.unwanted = n == len(j.Offs) })
	return transport.Detached
}
