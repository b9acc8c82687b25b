package emulate

import (
	"github.com/yonder-rdma/yonder/internal/fifo"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A flow holds the batches of one queue that wait for a lane. They leave in the
// order in which they came, so a Persist follows the writes before it.
type flow struct {
	id      uint64
	batches transport.List
}

// turns gives a lane to the flows that wait for it, a frame at a time, in a circle.
type turns struct {
	circle fifo.Queue[flow]
	flows  map[uint64]*flow
	latest *flow // among them, or nil; it saves most lookups
	spare  []*flow
}

// maxSpareFlows limits the flows that a lane keeps for reuse.
const maxSpareFlows = 1024

func (t *turns) empty() bool { return t.circle.Len() == 0 }

func (t *turns) add(b *transport.Batch) {
	f := t.find(b.Flow)
	if f == nil {
		f = t.newFlow()
		f.id, t.latest = b.Flow, f
		t.flows[b.Flow] = f
		t.circle.Push(f)
	}
	f.batches.Push(b)
	b.Queued = true
}

func (t *turns) find(id uint64) *flow {
	if t.latest == nil || t.latest.id != id {
		t.latest = t.flows[id]
	}
	return t.latest
}

func (t *turns) newFlow() *flow {
	if t.flows == nil {
		t.flows = map[uint64]*flow{}
	}
	last := len(t.spare) - 1
	if last < 0 {
		return &flow{}
	}
	f := t.spare[last]
	t.spare = t.spare[:last]
	return f
}

// next returns the batch whose turn it is.
func (t *turns) next() *transport.Batch { return t.circle.All()[0].batches.Front() }

// persists reports whether the flow whose turn it is ends in a Persist.
func (t *turns) persists() bool { return t.circle.All()[0].batches.Back().Kind == wire.Persist }

// pass ends that turn, and removes its batch if it has no further frame.
func (t *turns) pass(finished bool) {
	f := t.circle.All()[0]
	if finished {
		t.remove(f.batches.Front())
	}
	if f.batches.Front() != nil {
		t.circle.Push(t.circle.Pop())
	}
}

func (t *turns) remove(b *transport.Batch) {
	f := t.find(b.Flow)
	f.batches.Remove(b)
	b.Queued = false
	if f.batches.Front() != nil {
		return
	}
	t.circle.Remove(f)
	delete(t.flows, b.Flow)
	t.latest = nil
	if len(t.spare) < maxSpareFlows {
		t.spare = append(t.spare, f)
	}
}
