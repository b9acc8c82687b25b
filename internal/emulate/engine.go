// Package emulate is the one emulation engine: it sends operations as
// messages, and performs those that a peer sends.
//
// Each direction has its own streams. A requester writes requests and reads
// replies, a responder does the reverse, and neither ever blocks. A responder
// stops reading while its replies do not fit, but a requester always reads, so
// memory is bounded at both ends and two peers that flood each other go on.
package emulate

import (
	"time"

	"github.com/yonder-rdma/yonder/internal/progress"
	"github.com/yonder-rdma/yonder/internal/region"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// bulkFrom is the payload from which a batch of unpacked operations takes the bulk lane.
const bulkFrom = 32 << 10

// maxVector limits the buffers in one system call.
const maxVector = 512

// zeros stands in for a source that is gone, and discard for a destination.
// Nothing writes the one or reads the other.
var zeros, discard [wire.MaxPayload]byte

// A Host is what an engine serves to its peer.
type Host struct {
	Regions *region.Table
	Workers *progress.Pool
	// Deliver takes a message, and its data, without blocking.
	Deliver func(kind wire.Kind, call uint64, data []byte) wire.Status
	// Broken is told when a stream fails. It must not block.
	Broken func(error)
}

// An Engine is both ends' lanes to one peer. It is a transport.Link.
type Engine struct {
	// Copies counts the copies of a large payload in user space.
	Copies int

	polled     bool // the streams need no other goroutine to move
	requesters [transport.Lanes]*requester
	responders [transport.Lanes]*responder
}

// Start runs an engine on conn, which must stay open until Close has returned.
func Start(conn *transport.Conn, dialled bool, host Host) *Engine {
	e := &Engine{Copies: conn.Copies, polled: conn.Channel == nil}
	streams := conn.Streams
	if conn.Channel != nil {
		streams = newMux(conn.Channel, 2*transport.Lanes, host.Broken)
		e.Copies += muxCopies
	}
	mine, theirs := streams[:transport.Lanes], streams[transport.Lanes:]
	if !dialled {
		mine, theirs = theirs, mine
	}
	for lane := range transport.Lanes {
		r := &responder{end: end{stream: theirs[lane], broken: host.Broken}, host: host, exact: lane == transport.BulkLane}
		r.task = host.Workers.NewTask(r, e.polled)
		r.task.Wake()
		e.responders[lane] = r
	}
	for lane := range transport.Lanes {
		r := &requester{end: end{stream: mine[lane], broken: host.Broken}}
		r.task = host.Workers.NewTask(r, e.polled)
		e.requesters[lane] = r
	}
	return e
}

func (e *Engine) laneOf(b *transport.Batch) *requester {
	if b.Kind == wire.Persist || b.Size > transport.MaxPacked && b.Size*len(b.Offs) >= bulkFrom {
		return e.requesters[transport.BulkLane]
	}
	return e.requesters[transport.SmallLane]
}

// Post queues b on its lane.
func (e *Engine) Post(b *transport.Batch) *progress.Task { return e.laneOf(b).post(b) }

// Abandon lets go of the buffers of b's first n operations.
func (e *Engine) Abandon(b *transport.Batch, n int) transport.Fate { return e.laneOf(b).abandon(b, n) }

// Ping makes a round trip on each lane, and sends each one's outcome on the channel.
func (e *Engine) Ping() <-chan error {
	outcomes := make(chan error, transport.Lanes)
	for _, r := range e.requesters {
		b := &transport.Batch{Kind: wire.Ping, Offs: []uint64{0}}
		b.Finished = func() { outcomes <- b.Err }
		r.post(b)
		r.task.Wake()
	}
	return outcomes
}

// Served tells the peer how far its requests have come on each lane.
func (e *Engine) Served() []wire.Lane {
	served := make([]wire.Lane, transport.Lanes)
	for lane, r := range e.responders {
		if r.persisting.Load() {
			r.steps.Add(1) // A slow disk is not a stalled lane.
		}
		served[lane] = wire.Lane{Steps: r.steps.Load(), Replied: r.replies.Load()}
	}
	return served
}

// Awaited reports whether a lane waits for the peer, and how many bytes of replies it has had.
func (e *Engine) Awaited(lane int) (bool, uint64) {
	r := e.requesters[lane]
	return r.awaiting.Load(), r.replies.Load()
}

// Deafen stops serving the peer. When it returns, no request of the peer's is applied any more.
func (e *Engine) Deafen() {
	for _, r := range e.responders {
		r.stop()
	}
}

// Drain gives replies that are on their way some time to arrive. A peer that
// leaves says so on another connection, which may overtake them.
func (e *Engine) Drain(limit time.Duration) {
	deadline := time.Now().Add(limit)
	for _, r := range e.requesters {
		r.mu.Lock()
		for status := progress.Moved; status != progress.Idle && time.Now().Before(deadline); {
			if status = r.step(); status != progress.Waiting {
				continue
			}
			if !e.polled {
				break
			}
			r.mu.Unlock()
			time.Sleep(250 * time.Microsecond)
			r.mu.Lock()
		}
		r.mu.Unlock()
	}
}

// Close deafens the engine, and fails its batches, now and later, with cause.
func (e *Engine) Close(cause error) {
	e.Deafen()
	for _, r := range e.requesters {
		r.close(cause)
	}
}
