package engine

import (
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A session uses the methods in this file to tell a lane that is stuck from one that is only slow.

// Ping makes a round trip on each lane, and sends each outcome on the channel that it returns.
func (e *Engine) Ping() <-chan error {
	lanes := e.allLanes()
	outcomes := make(chan error, len(lanes))
	for _, l := range lanes {
		b := &transport.Batch{Kind: wire.Ping, Offs: []uint64{0}}
		b.Finished = func() { outcomes <- b.Err }
		l.requester.post(b).Wake()
	}
	return outcomes
}

// Served returns how far the peer's requests have come on each lane, for a heartbeat to tell the peer.
func (e *Engine) Served() (served []wire.Lane) {
	for _, l := range e.allLanes() {
		r := l.responder
		if r.trickling.Swap(false) || r.flushing.Load() || r.access.pending.Load() {
			atomic.AddUint64(&r.steps, 1) // Waiting for a slow link or a slow disk counts as progress.
		}
		served = append(served, wire.Lane{Steps: atomic.LoadUint64(&r.steps), Replied: atomic.LoadUint64(&r.replies), Blocked: r.blocked.Swap(false)})
	}
	return served
}

// Poll has each responder check its stream, so that Served can tell an empty lane from one whose responder has not run.
func (e *Engine) Poll() {
	for _, l := range e.allLanes() {
		l.responder.task.Wake()
	}
}

// A LaneState describes this end's requests on one lane.
type LaneState struct {
	Awaited   bool   // some requests are unanswered
	Blocked   bool   // since the last call, the requester has run and had to wait for the stream
	Trickling bool   // since the last call, part of an encrypted record has arrived
	Replied   uint64 // the total bytes of replies received
}

// Waiting describes a lane. If requests are unanswered, it has the requester check its stream again before the next call.
func (e *Engine) Waiting(lane int) LaneState {
	r := e.requester(lane)
	w := LaneState{r.awaiting.Load(), r.blocked.Swap(false), r.trickling.Swap(false), atomic.LoadUint64(&r.replies)}
	if w.Awaited {
		r.task.Wake()
	}
	return w
}
