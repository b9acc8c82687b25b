package engine

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A step never touches memory that may wait for a disk, and never gives it to a stream. It leaves each access for
// afterwards, when no lock is held and the worker can be replaced. Large payloads pass through a bounce buffer for that.

// bounceSize keeps a piece in the CPU's cache between its two copies.
const bounceSize = 256 << 10

// replyDelay is how long earlier replies wait for a pending access, in order to leave with its reply.
const replyDelay = time.Millisecond

var spareBounces = sync.Pool{New: func() any { return new([bounceSize]byte) }}

// bounced is the part of a transfer whose region stalls.
type bounced struct {
	bounce *[bounceSize]byte
	piece  []byte // received and not yet stored, or loaded and not yet sent
}

func (t *transfer) endBounced() {
	if t.bounce != nil {
		spareBounces.Put(t.bounce)
	}
}

// An access is a responder's use of memory that stalls: a packed frame, or else a piece of the current transfer.
// While it is pending it owns the responder's input and its transfer, and later requests wait. Earlier replies do not.
type deferredAccess struct {
	pending atomic.Bool // changed under the responder's lock
	run     func()      // the responder's runAccess, made once so that no access allocates

	memory  *memory.Memory
	frame   wire.Frame
	offs    []uint64
	payload []byte
	reply   []byte // to a packed frame; it lies behind the earlier ones, which may leave meanwhile

	// These are guarded by the responder's lock.
	timer   *time.Timer // of the replyDelay
	timing  bool
	overdue bool // the delay has run out during this access

	changing sync.Mutex // held while the memory is changed
	refused  bool       // the responder has stopped; guarded by changing
}

// stalls reports whether a frame will touch memory that may wait for a disk.
func (r *responder) stalls(f wire.Frame) bool {
	if f.Kind.Needs() == 0 {
		return false
	}
	reg, status := r.find(f)
	return status == wire.OK && reg.Memory.Stalls()
}

// beginAccess ends the step's work, and has the access follow it.
func (r *responder) beginAccess(m *memory.Memory, f wire.Frame, offs []uint64, payload []byte) {
	a := &r.access
	if a.run == nil {
		a.run = r.runAccess
	}
	a.memory, a.frame, a.offs, a.payload = m, f, offs, payload
	a.reply, a.overdue = r.out[len(r.out):], false
	a.pending.Store(true)
	r.detouring = true
	if m.Crowded(f.Kind.Mutates()) {
		go a.run()
	} else {
		r.task.BriefDetour(a.run)
	}
}

// sendEarlier is the step of a responder whose access is pending. It sends the replies to earlier requests
// once the access lasts, so that those for a warm file still leave together. A worker that makes the
// access itself takes no step meanwhile, but the one that replaces it does.
func (r *responder) sendEarlier() progress.Status {
	if !r.access.overdue {
		r.startDelay()
		return progress.Idle
	}
	r.flush()
	held := r.flushStream()
	if held || len(r.out) > 0 {
		return progress.Waiting
	}
	return progress.Idle
}

// startDelay leaves a running timer alone, since setting one for each access would wake a thread each time.
func (r *responder) startDelay() {
	a := &r.access
	if a.timing {
		return
	}
	a.timing = true
	if a.timer == nil {
		a.timer = time.AfterFunc(replyDelay, r.endDelay)
	} else {
		a.timer.Reset(replyDelay)
	}
}

func (r *responder) endDelay() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.access.timing, r.access.overdue = false, true
	if r.access.pending.Load() {
		r.task.Wake()
	}
}

// flushStream reports whether the stream still holds bytes that it has taken.
func (r *responder) flushStream() (held bool) {
	stream, ok := r.stream.(transport.Flusher)
	if !ok || r.stopped {
		return false
	}
	held, err := stream.Flush()
	if err != nil {
		r.fail(err)
	}
	return held
}

func (r *responder) runAccess() {
	a := &r.access
	write := a.frame.Kind.Mutates()
	a.memory.BeginAccess(write, nil)
	if write {
		r.changeUnlessStopped()
	} else {
		r.touch()
	}
	a.memory.EndAccess(write)
	r.endAccess()
	r.task.Wake()
}

func (r *responder) changeUnlessStopped() {
	r.access.changing.Lock()
	defer r.access.changing.Unlock()
	if !r.access.refused {
		r.touch()
	}
}

// refuse returns once no access changes memory any more.
func (a *deferredAccess) refuse() {
	a.changing.Lock()
	defer a.changing.Unlock()
	a.refused = true
}

func (r *responder) touch() {
	a, t := &r.access, &r.current
	if t.active() {
		t.movePiece()
	} else {
		a.reply = r.perform(a.reply, a.frame, a.offs, a.payload)
	}
}

func (r *responder) endAccess() {
	r.mu.Lock()
	defer r.mu.Unlock()
	a, t := &r.access, &r.current
	r.out = append(r.out, a.reply...)
	if t.receiving() && t.at == t.total() {
		r.finish(0)
	}
	a.memory, a.offs, a.payload, a.reply = nil, nil, nil, nil
	a.pending.Store(false)
	if r.hungry() || t.receiving() { // Otherwise the replies can go out with the next one.
		r.flush()
	}
}

// movePiece copies between the piece and the region, from where the transfer has come to.
func (t *transfer) movePiece() {
	reg, rest := t.region, t.piece
	mem, pinned := t.pin()
	if pinned {
		defer reg.Unpin()
	}
	for len(rest) > 0 {
		i, skip := t.at/t.Size, t.at%t.Size
		part := rest[:min(len(rest), t.Size-skip)]
		if !t.trailer.Failed(i) {
			t.movePart(mem, i, skip, part)
		}
		if t.sending() && t.trailer.Failed(i) {
			clear(part) // The buffer has held other peers' data.
		}
		t.at += len(part)
		rest = rest[len(part):]
	}
	memops.Fence()
}

// movePart copies between part and its place, which is skip bytes into operation i.
func (t *transfer) movePart(mem []byte, i, skip int, part []byte) {
	status := memops.Check(mem, t.size, t.Frame, t.offs[i])
	if status != wire.OK {
		t.fail(i, status)
		return
	}
	off := t.offs[i] + uint64(skip)
	if t.sending() {
		if !t.region.Memory.Copy(part, mem[off:]) {
			t.fail(i, wire.Storage)
		}
		return
	}
	if !t.region.Memory.Copy(mem[off:], part) {
		t.fail(i, wire.Storage)
		t.trailer.SetBegun()
	}
	t.region.Stored(mem, []uint64{off}, len(part))
}

// resumeBounced is resume for a region that stalls.
func (r *responder) resumeBounced() bool {
	t := &r.current
	room := t.bounce[:min(t.total()-t.at, bounceSize)]
	switch {
	case t.sending() && len(t.piece) > 0:
		return r.sendPiece()
	case t.sending():
		t.piece = room
	case len(r.in) > 0: // The small lane reads ahead.
		t.piece = r.in[:min(len(r.in), len(room))]
		r.in = r.in[len(t.piece):]
	default:
		r.vector = append(r.vector, room)
		n, _ := r.read(1)
		if n == 0 {
			return false
		}
		t.piece = room[:n]
	}
	r.beginAccess(r.last.Memory, t.Frame, nil, nil)
	return true
}

func (r *responder) sendPiece() bool {
	t := &r.current
	if len(r.out) > 0 {
		r.vector = append(r.vector, r.out)
	}
	r.vector = append(r.vector, t.piece)
	last := t.at == t.total()
	if last {
		r.vector = append(r.vector, t.trailer)
	}
	n, _ := r.write()
	beyond := r.sent(n) - len(t.piece)
	t.piece = t.piece[len(t.piece)+min(beyond, 0):]
	if last && beyond >= 0 {
		r.finish(beyond)
	}
	return n > 0
}
