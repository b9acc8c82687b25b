package verbs

import (
	"slices"
	"time"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A receiver keeps the shared receive queue full. It is guarded by its device's polling.
type receiver struct {
	receives []receive
	spent    *ibv.RecvWR // a chain to post again
	arrivals []arrival

	posts, newest uint64 // the turns of the last slot that was posted, and of the latest to complete
	nextSweep     time.Duration
}

type receive struct {
	request   ibv.RecvWR
	memory    ibv.SGE
	turn      uint64
	overtaken bool // at the last sweep
}

// An arrival is a message that has been delivered, and whose slot is not yet posted again.
type arrival struct {
	inlet   *inlet
	ack     wire.Ack
	segment bool
}

func (d *device) stockReceives(n int) error {
	d.receives = make([]receive, n)
	for i := range slices.Backward(d.receives) {
		r := &d.receives[i]
		r.memory = ibv.SGE{Address: ibv.Address(d.inbox.bytes[i*d.slot:]), Length: uint32(d.slot), Key: d.inbox.LocalKey}
		r.request = ibv.RecvWR{ID: receiveBit | uint64(i), SGE: &r.memory, SGEs: 1}
		d.spend(r)
	}
	return d.restock()
}

func (d *device) spend(r *receive) { r.request.Next, d.spent = d.spent, &r.request }

func (d *device) restock() error {
	first := d.spent
	d.spent = nil
	if first == nil {
		return nil
	}
	for request := first; request != nil; request = request.Next {
		r := &d.receives[uint32(request.ID)]
		d.posts++
		r.turn, r.overtaken = d.posts, false
	}
	return d.srq.Post(first)
}

func (d *device) receive(c *ibv.Completion) {
	slot := int(uint32(c.ID))
	d.newest = max(d.newest, d.receives[slot].turn)
	d.spend(&d.receives[slot])
	in := d.inlet(c.QP)
	if in == nil || c.Status != ibv.Success || c.Length < wire.EnvelopeSize {
		return
	}
	msg := d.inbox.bytes[slot*d.slot:][:c.Length]
	// The number of a queue pair that is gone may be another peer's by now.
	if e := wire.ParseEnvelope(msg); e.Pipe == in.id {
		if len(msg) > wire.EnvelopeSize {
			in.peer.deliverSegment(msg[wire.EnvelopeSize:])
		}
		d.arrivals = append(d.arrivals, arrival{in, e.Ack, len(msg) > wire.EnvelopeSize})
		d.touch(in.peer)
	}
}

// sweep finds the slots that Soft-RoCE was filling when their queue pair ended, which it
// never completes. It fills them in turn, and no message that is alive takes a whole timeout.
// The completion queue has just been emptied, and the slots that were in it are posted.
func (d *device) sweep() {
	if d.attr.Vendor != softRoCE || progress.Now() < d.nextSweep {
		return
	}
	d.nextSweep = progress.Now() + 4*d.node.Patience()
	for i := range d.receives {
		if r := &d.receives[i]; r.overtaken {
			d.spend(r)
		} else {
			r.overtaken = r.turn < d.newest
		}
	}
}
