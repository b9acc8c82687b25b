package engine

import (
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	progressthread "github.com/yonder-rdma/yonder/internal/engine/sentry"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	inSize = 64 << 10
	// outLimit is how much may be unsent before the responder takes no more requests.
	outLimit = 32 << 10
)

// buffers are a busy responder's. An idle one has none.
type buffers struct {
	in           [inSize]byte
	out          [max(outLimit+transport.MaxPackedBytes, progressthread.BufferSize) + 2*wire.MaxTrailer]byte
	offs, places [wire.MaxCount]uint64
	trailer      [wire.MaxTrailer]byte
}

var spareBuffers = sync.Pool{New: func() any { return new(buffers) }}

// A responder performs the requests that arrive on one lane, in order.
type responder struct {
	end
	engine *Engine
	// exact keeps it from reading past a request's offsets, so that the payload
	// can go straight to its place.
	exact bool
	steps uint64 // that did something; atomic

	flushes  uint64      // that it has begun
	flushing atomic.Bool // the latest has had no reply

	buf               *buffers
	in                []byte // received and not yet performed
	out               []byte // replies not yet sent
	last              *region.Region
	current           transfer
	access            deferredAccess
	worked, detouring bool                 // in this step
	post              *progressthread.Post // while the sentry may serve the stream
}

// Step receives once, performs what is there, and sends the replies.
func (r *responder) Step(polls int) progress.Status {
	r.mu.Lock() // Only one worker steps it, and Sleep would not notice all that a skipped step leaves.
	defer r.mu.Unlock()
	if r.stopped {
		return progress.Idle
	}
	if r.access.pending.Load() {
		return r.sendEarlier()
	}
	if r.buf == nil {
		r.buf = spareBuffers.Get().(*buffers)
		r.in, r.out = r.buf.in[:0], r.buf.out[:0]
	}
	if r.post != nil {
		unsent, ok := r.post.Recall()
		if !ok {
			return progress.Waiting
		}
		r.post, r.out = nil, append(r.out, unsent...)
	}
	r.moved, r.worked, r.woke, r.detouring = 0, false, false, false
	if r.hungry() {
		r.vector = append(r.vector, r.room())
		n, _ := r.read(polls)
		r.in = r.in[:len(r.in)+n]
	}
	for r.moved < wire.MaxPayload && !r.stopped && !r.access.pending.Load() && r.work() {
		r.worked = true
	}
	if !r.detouring {
		r.flush()
	}
	if r.moved == 0 && !r.worked {
		return progress.Waiting
	}
	atomic.AddUint64(&r.steps, 1)
	return r.status(false)
}

// Sleep waits for requests, or for room for replies.
func (r *responder) Sleep() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.access.pending.Load() { // Only earlier replies are left to wait for, and its end wakes the task.
		r.watch(false, true)
		return
	}
	r.watch(r.hungry() || r.current.receiving(), len(r.out) > 0 || r.current.sending())
	if r.buf != nil && len(r.in) == 0 && len(r.out) == 0 && !r.current.active() && !r.flushing.Load() {
		spareBuffers.Put(r.buf)
		r.buf, r.in, r.out, r.last = nil, nil, nil, nil
	}
	if socket, ok := r.stream.(transport.Socket); ok && r.buf == nil && r.post == nil && !r.stopped {
		r.post = r.engine.host.ProgressThread.Offer(socket, r.task, &r.steps, &r.replies)
	}
}

func (r *responder) stop() {
	defer r.access.refuse() // It may wait for a disk, so it comes after the lock is released.
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.access.pending.Load() {
		r.current.endStaged()
	}
	r.stopped = true
	if r.post != nil {
		r.post.Seize()
		r.post = nil
	}
}

// packed reports whether f's payloads pass through the responder's buffers.
func packed(f wire.Frame) bool {
	return f.Size <= transport.MaxPacked && f.Count*f.Size <= transport.MaxPackedBytes
}

// need returns how many bytes of the next request must be in before work on it can begin.
func (r *responder) need() (wire.Frame, int) {
	if len(r.in) < wire.HeaderSize {
		return wire.Frame{}, wire.MinRequest
	}
	f, err := wire.ParseFrame(r.in)
	if err != nil {
		r.fail(err)
		return wire.Frame{}, inSize + 1
	}
	n := wire.OffsetsEnd(r.in, f)
	if packed(f) {
		n += f.Sends()
	}
	return f, n
}

func (r *responder) hungry() bool {
	if r.current.active() || r.stopped {
		return false
	}
	_, n := r.need()
	return len(r.in) < n && !r.stopped
}

// room returns where the next bytes of requests go.
func (r *responder) room() []byte {
	r.in = r.buf.in[:copy(r.buf.in[:], r.in)]
	if !r.exact {
		return r.buf.in[len(r.in):]
	}
	_, n := r.need()
	return r.buf.in[len(r.in):n]
}

func (r *responder) flush() {
	if len(r.out) > 0 {
		r.vector = append(r.vector, r.out)
		n, _ := r.write()
		r.sent(n)
	}
}

// sent drops up to n bytes of replies, and returns how many of the n are left over.
func (r *responder) sent(n int) int {
	atomic.AddUint64(&r.replies, uint64(n))
	k := min(n, len(r.out))
	r.out = r.out[:copy(r.out, r.out[k:])]
	return n - k
}

// work performs one request or a part of one, and reports whether it could.
func (r *responder) work() bool {
	if r.current.active() {
		return r.resume()
	}
	if len(r.out) >= outLimit {
		r.flush()
		if len(r.out) >= outLimit {
			return false
		}
	}
	f, n := r.need()
	if len(r.in) < n {
		return false
	}
	offs, payload := wire.Offsets(r.in, f, &r.buf.offs), r.in[wire.OffsetsEnd(r.in, f):n]
	r.in = r.in[n:]
	if r.flushing.Load() {
		r.promise()
	}
	switch {
	case f.Kind == wire.Persist:
		r.persist(f, offs[0], wire.Words(payload))
	case packed(f) && r.stalls(f):
		r.beginAccess(r.last.Memory, f, offs, payload)
	case packed(f):
		r.out = r.perform(r.out, f, offs, payload)
	default:
		r.begin(f, offs)
	}
	return true
}

// find returns the region of a frame, or why the frame may not have it.
func (r *responder) find(f wire.Frame) (*region.Region, wire.Status) {
	if r.last == nil || r.last.ID != f.Region {
		r.last = r.engine.host.Regions.Get(f.Region)
		if r.last == nil {
			return nil, wire.Revoked
		}
	}
	if r.last.Access&f.Kind.Needs() == 0 {
		return nil, wire.Denied
	}
	return r.last, wire.OK
}

// perform performs a packed frame, and appends its reply to out, which has room for it.
func (r *responder) perform(out []byte, f wire.Frame, offs []uint64, payload []byte) []byte {
	start, split := len(out), len(out)+f.Returns()
	out = out[:split+wire.TrailerSize(f.Count)]
	results, t := out[start:split], wire.Trailer(out[split:])
	clear(t)
	switch {
	case f.Kind.IsMessage():
		if r.admit(f, t) {
			r.deliver(f.Kind, offs[0], append([]byte{}, payload...), t)
		}
	case f.Kind == wire.Persisted:
		r.engine.persists.hear(offs[0], payload)
		r.woke = true
	case f.Kind != wire.Ping:
		r.apply(f, offs, payload, results, t)
	}
	return out
}

func (r *responder) apply(f wire.Frame, offs []uint64, payload, results []byte, t wire.Trailer) {
	reg, status := r.find(f)
	if status == wire.OK {
		if mem, ok := reg.Pin(); ok {
			reg.Apply(mem, f, offs, payload, results, t)
			reg.Unpin()
			return
		}
		status = wire.Revoked
	}
	clear(results) // The buffer has held other peers' data.
	t.FailAll(f.Count, status)
}

// admit reports whether there is room for a message, and refuses it in t if not.
func (r *responder) admit(f wire.Frame, t wire.Trailer) bool {
	if admit := r.engine.host.Admit; admit != nil && !admit(f.Kind, f.Size) {
		t.Fail(0, wire.InboxFull)
		return false
	}
	return true
}

func (r *responder) deliver(kind wire.Kind, call uint64, data []byte, t wire.Trailer) {
	if status := r.engine.host.Deliver(kind, call, data); status != wire.OK {
		t.Fail(0, status)
	}
	r.woke = true
}
