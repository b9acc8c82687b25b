package engine

import (
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/fifo"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	// maxFrames limits the frames that one lane has in flight.
	maxFrames = 2048
	// maxUnsent limits what is encoded ahead of the stream, and so what a cancellation must copy.
	maxUnsent = 256 << 10
)

// A requester sends one lane's batches and receives their replies, which come in the same order.
type requester struct {
	end
	outbox   *outbox
	narrow   bool // its requests are, where they can be
	awaiting atomic.Bool
	backlog  atomic.Int64 // bytes of its bulk batches that are not answered

	// Posting has its own lock, so that it never waits for a system call.
	intakeMu sync.Mutex
	intake   []*transport.Batch
	posted   atomic.Bool
	cause    error

	waiting transport.Turns[transport.Batch] // with frames still to encode
	frames  fifo.Queue[frame]                // encoded and not answered
	written int                              // how many of them the stream has taken
	unsent  int                              // bytes
	flight  flight
	probe   transport.Batch // a ping, for the flight
	express express
	joint   []byte // for tiny frames
}

func newRequester(stream transport.Stream, e *Engine) *requester {
	r := &requester{end: end{stream: stream, broken: e.host.Broken}, outbox: &e.outbox, narrow: e.encrypted}
	r.probe = transport.Batch{Kind: wire.Ping, Offs: []uint64{0}, Finished: func() {}}
	return r
}

func (r *requester) post(b *transport.Batch) *progress.Task {
	r.intakeMu.Lock()
	cause := r.cause
	if cause == nil {
		r.weigh(b, weight(b))
		r.intake = append(r.intake, b)
		r.posted.Store(true)
	}
	r.intakeMu.Unlock()
	if cause != nil {
		b.FailAll(cause)
		b.Finished()
		return nil
	}
	return r.task
}

func (r *requester) weigh(b *transport.Batch, bytes int64) {
	if b.Lane != transport.SmallLane {
		r.backlog.Add(bytes)
	}
}

// finish ends the lane's part in a batch. The peer may have refused it, if it is a message.
func (r *requester) finish(b *transport.Batch, refused bool) {
	if b.Issued < b.Size {
		r.weigh(b, -int64((b.Size-b.Issued)*len(b.Offs)))
	}
	if !takesCredit(b) || r.outbox.answered(b, refused) {
		b.Finished()
	}
}

func (r *requester) absorb() {
	if !r.posted.Load() {
		return
	}
	r.intakeMu.Lock()
	defer r.intakeMu.Unlock()
	r.posted.Store(false)
	for _, b := range r.intake {
		r.waiting.Add(b.Flow, b, &b.Place)
	}
	clear(r.intake)
	r.intake = r.intake[:0]
}

// Step sends and receives once.
func (r *requester) Step(int) progress.Status {
	if !r.mu.TryLock() {
		return progress.Waiting
	}
	defer r.mu.Unlock()
	return r.step()
}

func (r *requester) step() progress.Status {
	r.moved, r.woke = 0, false
	r.absorb()
	r.encode()
	answerable := r.written > 0 // No reply can beat the request that this step sends.
	faulted := r.send()
	if answerable || r.written < r.frames.Len() {
		faulted = r.receive() || faulted
	}
	awaiting := r.frames.Len() > 0 && !r.stopped
	if r.awaiting.Load() != awaiting {
		r.awaiting.Store(awaiting)
	}
	switch {
	case r.moved > 0 || faulted:
		return r.status(r.flight.bytes >= bulkFrom)
	case awaiting:
		return progress.Waiting
	}
	return progress.Idle
}

// Sleep waits for replies, and for room if there is more to send.
func (r *requester) Sleep() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.absorb()
	r.encode()
	r.watch(r.written > 0, r.written < r.frames.Len())
}

func (r *requester) mayEncode() bool {
	if r.waiting.Len() == 0 || r.unsent >= maxUnsent || r.frames.Len() >= maxFrames || !r.passCancelling() {
		return false
	}
	// A Persist and the writes before it take one round trip, whatever has been measured.
	return !r.flight.full() || r.flight.bytes < firstBurst && r.waiting.Last().Kind == wire.Persist
}

// passCancelling passes over the flows whose next batch is about to be abandoned, and reports whether another is left.
func (r *requester) passCancelling() bool {
	for range r.waiting.Flows() {
		if !r.waiting.Next().Cancelling.Load() {
			return true
		}
		r.waiting.Pass(false)
	}
	return false
}

func (r *requester) encode() {
	if !r.mayEncode() {
		return
	}
	now := progress.Now()
	r.flight.resume(now)
	for r.mayEncode() {
		f := r.nextFrame()
		if f.batch.Kind != wire.Persist { // Its reply waits for a disk.
			f.stamp = r.flight.stamp(now, f.batch == &r.probe)
		}
		r.frames.Push(f)
		r.flight.bytes += f.payload
		for _, buf := range f.request.bufs {
			r.unsent += len(buf)
		}
	}
}

func (r *requester) nextFrame() *frame {
	if r.flight.probes > 0 && r.flight.timed == 0 {
		r.probe.Issued = 0
		f, _ := newFrame(&r.probe, 0, false)
		return f
	}
	b := r.waiting.Next()
	f, last := newFrame(b, r.flight.piece(b.Size), r.narrow)
	r.waiting.Pass(last)
	return f
}

func (r *requester) send() (faulted bool) {
	pending, room := r.frames.All()[r.written:], wire.MaxPayload
	if joined := r.joinRequests(pending); joined != nil {
		r.vector = append(r.vector, joined)
	} else {
		for i, whole := 0, true; whole && i < len(pending); i++ {
			r.vector, whole = pending[i].request.gather(r.vector, &room)
		}
	}
	n, faulted := r.write()
	if faulted {
		pending[0].sourceFaulted()
	}
	r.unsent -= n
	for i := 0; n > 0; i++ {
		n = pending[i].request.consume(n)
		if pending[i].request.done() {
			r.written++
		}
	}
	return faulted
}

func (r *requester) receive() (faulted bool) {
	// Only a request that has gone out whole may be answered, so that a peer
	// cannot have a batch finished while the stream still needs its buffers.
	pending, room := r.frames.All()[:r.written], wire.MaxPayload+wire.MaxTrailer
	joined := r.joinReplies(pending)
	if joined != nil {
		r.vector = append(r.vector, joined)
	} else {
		for i, whole := 0, true; whole && i < len(pending); i++ {
			r.vector, whole = pending[i].reply.gather(r.vector, &room)
		}
	}
	n, faulted := r.read(1)
	if faulted {
		pending[0].destinationFaulted()
	}
	if n == 0 {
		return faulted
	}
	atomic.AddUint64(&r.replies, uint64(n))
	var sample stamp
	for n > 0 {
		f := r.frames.All()[0]
		if joined != nil {
			joined = joined[copy(f.reply.bufs[0], joined[:n]):]
		}
		n = f.reply.consume(n)
		if f.reply.done() {
			r.written--
			f.settle()
			if f.stamp.timed {
				sample = f.stamp
			}
			r.retire()
		}
	}
	now := progress.Now()
	if sample.timed {
		r.flight.learn(sample, now)
	}
	if r.frames.Len() == 0 && r.waiting.Len() == 0 {
		r.flight.idle(now)
	}
	return faulted
}

// retire ends the oldest frame, and its batch if that was the last piece.
func (r *requester) retire() {
	f := r.frames.Pop()
	b, refused := f.batch, f.refused
	r.flight.answered(f.payload, f.stamp)
	r.weigh(b, -int64(f.payload))
	f.free()
	b.Parts--
	if b.Parts > 0 {
		return
	}
	if b.Place.Waiting() && b.Err != nil {
		r.waiting.Remove(&b.Place)
	}
	if !b.Place.Waiting() {
		r.woke = r.task.Entered()
		r.finish(b, refused)
	}
}

func (r *requester) abandon(b *transport.Batch, n int) transport.Fate {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.absorb()
	whole := n == len(b.Offs)
	switch {
	case !b.Place.Waiting() && b.Parts == 0:
		return transport.Finished
	case b.Issued == 0 && whole:
		r.waiting.Remove(&b.Place)
		r.weigh(b, -weight(b))
		return transport.Withdrawn
	case b.Place.Waiting() && whole:
		r.waiting.Remove(&b.Place)
		if b.Parts == 0 {
			r.finish(b, false)
			return transport.Detached
		}
	}
	b.Detached = true
	if b.Place.Waiting() || b.Kind.Returns(1) > 0 {
		b.Release(n)
	}
	for _, f := range r.frames.All() {
		if f.batch == b {
			f.detach(n)
		}
	}
	return transport.Detached
}

func (r *requester) close(cause error) {
	r.intakeMu.Lock()
	r.cause = cause
	r.intakeMu.Unlock()

	r.mu.Lock()
	defer r.mu.Unlock()
	r.stopped, r.written = true, 0
	r.awaiting.Store(false)
	r.absorb()
	for r.frames.Len() > 0 {
		b := r.frames.All()[0].batch
		b.FailAll(b.Interrupted(cause))
		r.retire()
	}
	for r.waiting.Len() > 0 {
		b := r.waiting.Next()
		r.waiting.Remove(&b.Place)
		if b.Issued > 0 {
			b.FailAll(b.Interrupted(cause))
		} else {
			b.FailAll(cause)
		}
		r.finish(b, false)
	}
}
