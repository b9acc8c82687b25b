// Package engine is the one emulation engine: it sends operations as
// messages, and performs those that a peer sends.
//
// Each direction has its own streams. A requester writes requests and reads
// replies, a responder does the reverse, and neither ever blocks. A responder
// stops reading while its replies do not fit, but a requester always reads, so
// memory is bounded at both ends and two peers that flood each other go on.
package engine

import (
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	progressthread "github.com/yonder-rdma/yonder/internal/engine/sentry"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// bulkFrom is the payload from which a batch of unpacked operations takes the bulk lane.
const bulkFrom = 32 << 10

// maxVector limits the buffers in one system call.
const maxVector = 512

// zeros stands in for a source that is gone. Nothing writes it.
var zeros [wire.MaxPayload]byte

// A Host is what an engine serves to its peer.
type Host struct {
	Regions        *region.Table
	Workers        *progress.Pool
	ProgressThread *progressthread.Thread // or nil
	// Admit, if set, says whether there is room for a message, before its data is read. It must not block.
	Admit func(kind wire.Kind, size int) bool
	// Deliver takes a message, and its data, without blocking.
	Deliver func(kind wire.Kind, call uint64, data []byte) wire.Status
	// Broken is told when a stream fails. It must not block.
	Broken func(error)
	// Widen is told, again and again, when more bulk lanes would have work. It must not block.
	Widen func()
}

// An Engine is both ends' lanes to one peer. It is a transport.Link.
type Engine struct {
	// Copies counts the copies of a large payload in user space.
	Copies int

	host      Host
	dialled   bool
	encrypted bool
	polled    bool // the streams need no other goroutine to move
	lanes     atomic.Pointer[[]lane]
	splits    splits
	persists  persists
	outbox    outbox
	mux       []*muxStream // if it began on a channel
}

// A lane is a stream for this end's requests, and one for the peer's.
type lane struct {
	requester *requester
	responder *responder
}

// Start runs an engine on conn, which must stay open until Close has returned.
func Start(conn *transport.Conn, dialled bool, host Host) *Engine {
	_, polled := conn.Channel.(transport.Polled)
	e := &Engine{Copies: conn.Copies, host: host, dialled: dialled, encrypted: conn.Encrypted, polled: polled || conn.Channel == nil}
	e.lanes.Store(new([]lane))
	e.persists.start = e.startPersist
	e.outbox.engine, e.outbox.credit = e, wire.MessageWindow
	streams := conn.Streams
	if conn.Channel != nil {
		e.mux = newMux(conn.Channel, 2*transport.Lanes, host.Broken)
		for _, s := range e.mux {
			streams = append(streams, s)
		}
		e.Copies += muxCopies
	}
	e.AddLanes(streams)
	return e
}

// AddLanes takes the dialler's streams and then as many of the other end's. It must come before Deafen.
func (e *Engine) AddLanes(streams []transport.Stream) {
	mine, theirs := streams[:len(streams)/2], streams[len(streams)/2:]
	if !e.dialled {
		mine, theirs = theirs, mine
	}
	lanes := *e.lanes.Load()
	for i := range mine {
		l := lane{
			newRequester(mine[i], e),
			&responder{end: end{stream: theirs[i], broken: e.host.Broken}, engine: e, exact: len(lanes) >= transport.BulkLane},
		}
		l.requester.task = e.host.Workers.NewTask(l.requester, e.polled)
		l.responder.task = e.host.Workers.NewTask(l.responder, e.polled)
		l.responder.task.Wake()
		lanes = append(lanes, l)
	}
	shareLink(lanes)
	e.lanes.Store(&lanes)
}

// shareLink prepares the lanes' flights. A stripe is added under load, so it takes
// the round trip that the first bulk lane has measured.
func shareLink(lanes []lane) {
	var roundTrip time.Duration
	for i, l := range lanes {
		r := l.requester
		r.mu.Lock()
		if i == transport.SmallLane {
			r.flight.share(1, 0)
		} else {
			r.flight.share(len(lanes)-transport.BulkLane, roundTrip)
			roundTrip = r.flight.roundTrip
		}
		r.mu.Unlock()
	}
}

// Post queues b on a lane.
func (e *Engine) Post(b *transport.Batch) *progress.Task {
	lanes := *e.lanes.Load()
	if b.Kind == wire.Persist {
		b.After &= 1<<len(lanes) - 1
		if !e.persists.limit.enter(b) {
			return nil
		}
		return e.persists.post(b, lanes)
	}
	if takesCredit(b) {
		return e.outbox.post(b)
	}
	return e.route(b)
}

// route chooses a lane for b by its size.
func (e *Engine) route(b *transport.Batch) *progress.Task {
	lanes := *e.lanes.Load()
	if b.Size > transport.MaxPacked && weight(b) >= bulkFrom {
		return e.postBulk(b, lanes)
	}
	b.Lane = transport.SmallLane
	return lanes[b.Lane].requester.post(b)
}

// Abandon lets go of the buffers of b's first n operations.
func (e *Engine) Abandon(b *transport.Batch, n int) transport.Fate {
	lanes := *e.lanes.Load()
	if b.Cancelling.Load() {
		defer resume(b, lanes)
	}
	if b.Kind == wire.Persist {
		return e.persists.limit.abandon(b)
	}
	if takesCredit(b) {
		return e.outbox.abandon(b)
	}
	if b.Lane == transport.AllBulkLanes {
		return e.splits.abandon(b, lanes)
	}
	return lanes[b.Lane].requester.abandon(b, n)
}

// resume lets the lanes go on with what has waited behind a batch that was being cancelled.
func resume(b *transport.Batch, lanes []lane) {
	b.Cancelling.Store(false)
	for _, l := range lanes {
		l.requester.task.Wake()
	}
}

// Ping makes a round trip on each lane, and sends each one's outcome on the channel.
func (e *Engine) Ping() <-chan error {
	lanes := *e.lanes.Load()
	outcomes := make(chan error, len(lanes))
	for _, l := range lanes {
		b := &transport.Batch{Kind: wire.Ping, Offs: []uint64{0}}
		b.Finished = func() { outcomes <- b.Err }
		l.requester.post(b)
		l.requester.task.Wake()
	}
	return outcomes
}

// Served tells the peer how far its requests have come on each lane.
func (e *Engine) Served() (served []wire.Lane) {
	for _, l := range *e.lanes.Load() {
		r := l.responder
		if r.trickling.Swap(false) || r.flushing.Load() || r.access.pending.Load() {
			atomic.AddUint64(&r.steps, 1) // A slow link or a slow disk is not a stalled lane.
		}
		served = append(served, wire.Lane{Steps: atomic.LoadUint64(&r.steps), Replied: atomic.LoadUint64(&r.replies), Blocked: r.blocked.Swap(false)})
	}
	return served
}

// A Wait describes this end's requests on one lane.
type Wait struct {
	Awaited   bool   // some are not answered
	Blocked   bool   // the requester has run since the last call, and found that it must wait for the stream
	Trickling bool   // part of a reply has arrived since the last call
	Replied   uint64 // bytes, ever
}

// Waiting describes a lane. It has an awaited lane look at its stream again before the next call.
func (e *Engine) Waiting(lane int) Wait {
	r := (*e.lanes.Load())[lane].requester
	w := Wait{r.awaiting.Load(), r.blocked.Swap(false), r.trickling.Swap(false), atomic.LoadUint64(&r.replies)}
	if w.Awaited {
		r.task.Wake()
	}
	return w
}

// Poll has each responder look at its stream, so that Served can tell an empty lane from one that has not had its turn.
func (e *Engine) Poll() {
	for _, l := range *e.lanes.Load() {
		l.responder.task.Wake()
	}
}

// Rest gives back the memory of the lanes that have been idle since the last call.
func (e *Engine) Rest() {
	for _, l := range *e.lanes.Load() {
		l.requester.rest()
		l.responder.rest()
	}
}

// Deafen stops serving the peer. When it returns, no request of the peer's is applied any more.
// So it waits for a store that a disk has stalled.
func (e *Engine) Deafen() {
	for _, l := range *e.lanes.Load() {
		l.responder.stop()
	}
}

// Drain gives replies that are on their way some time to arrive. A peer that
// leaves says so on another connection, which may overtake them.
func (e *Engine) Drain(limit time.Duration) {
	deadline := time.Now().Add(limit)
	for _, l := range *e.lanes.Load() {
		r := l.requester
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
	e.outbox.close(cause)
	for _, l := range *e.lanes.Load() {
		l.requester.close(cause)
	}
	e.persists.close(cause)
}
