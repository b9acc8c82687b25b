package engine

import (
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// lendFrom is the payload from which lending pages beats copying them.
const lendFrom = 128 << 10

// A transfer is a request that takes a responder more than one step: a payload
// that moves between the stream and the region, straight where it can.
type transfer struct {
	wire.Frame
	offs    []uint64
	trailer wire.Trailer
	region  *region.Region // nil if the frame may not have it
	message []byte
	at      int   // bytes of the payload that have moved
	ready   int   // and that may
	size    int64 // of what the offsets lie in
	staged
	bounced
}

func (t *transfer) active() bool    { return t.Kind != 0 }
func (t *transfer) sending() bool   { return t.Kind == wire.Read }
func (t *transfer) receiving() bool { return t.Kind == wire.Write || t.Kind.IsMessage() }
func (t *transfer) total() int      { return t.Count * t.Size }

// fail fails operation i, which may have begun.
func (t *transfer) fail(i int, s wire.Status) {
	if t.trailer.Failed(i) {
		return
	}
	t.trailer.Fail(i, s)
	if t.Kind == wire.Write && t.at > i*t.Size {
		t.trailer.SetBegun()
	}
}

// pin pins the region for one move, and returns its bytes. If it is closed, the rest of the frame fails.
func (t *transfer) pin() (mem []byte, pinned bool) {
	if t.region == nil {
		return nil, false
	}
	if mem, pinned = t.region.Pin(); !pinned {
		for i := t.at / t.Size; i < t.Count; i++ {
			t.fail(i, wire.Revoked)
		}
		t.region, t.ready = nil, t.total()
	}
	return mem, pinned
}

// gather appends the places of the rest of the payload, and reports whether all
// had room. An operation that has failed uses filler, since the peer expects its bytes.
func (t *transfer) gather(vector [][]byte, mem, filler []byte) ([][]byte, bool) {
	if t.message != nil {
		return append(vector, t.message[t.at:]), true
	}
	for i, skip := t.at/t.Size, t.at%t.Size; i < t.Count; i, skip = i+1, 0 {
		end := min(t.Size, t.ready-i*t.Size)
		if len(vector) == maxVector-1 || skip >= end {
			return vector, false
		}
		if !t.trailer.Failed(i) {
			status := memops.Check(mem, t.size, t.Frame, t.offs[i])
			if status == wire.OK {
				vector = append(vector, mem[t.offs[i]:][skip:end])
				continue
			}
			t.fail(i, status)
		}
		vector = append(vector, filler[skip:end])
	}
	return vector, t.ready == t.total()
}

func (r *responder) begin(f wire.Frame, offs []uint64) {
	t := &r.current
	*t = transfer{Frame: f, offs: append(r.buf.offs[:0], offs...), trailer: r.buf.trailer[:wire.TrailerSize(f.Count)]}
	clear(t.trailer)
	t.ready = t.total()
	var status wire.Status
	if f.Kind.IsMessage() {
		if r.admit(f, t.trailer) {
			t.message = make([]byte, f.Size)
		}
	} else if t.region, status = r.find(f); status != wire.OK {
		t.trailer.FailAll(f.Count, status)
	} else if t.size = t.region.Size(); t.region.Memory.GPU != nil {
		t.beginStaged(r.buf.places[:])
	} else if t.region.Memory.Stalls() {
		t.bounce = spareBounces.Get().(*[bounceSize]byte)
	}
}

// resume goes on with the current transfer, and reports whether it could.
func (r *responder) resume() bool {
	t := &r.current
	if t.bounce != nil {
		return r.resumeBounced()
	}
	mem, pinned := t.pin()
	if pinned {
		defer t.region.Unpin()
	}
	if pinned && t.stage != nil {
		mem = t.stage.Bytes()
		if t.sending() {
			t.fetch()
		}
	}
	if t.sending() {
		return r.sendPayload(mem)
	}
	return r.receivePayload(mem)
}

// finish ends the current transfer, of whose trailer sent bytes have gone out.
func (r *responder) finish(sent int) {
	t := &r.current
	t.endStaged()
	if t.message != nil {
		r.deliver(t.Kind, t.offs[0], t.message, t.trailer)
	}
	r.out = append(r.out, t.trailer[sent:]...)
	t.endBounced()
	*t = transfer{}
}

func (r *responder) sendPayload(mem []byte) bool {
	t := &r.current
	// Lent pages are read later, unpinned. That is harmless only where Close takes them out of use.
	lender, lend := r.stream.(transport.Lender)
	lend = lend && t.total() >= lendFrom && t.region != nil && t.region.Disposable()
	if len(r.out) > 0 && lend {
		r.flush()
		if len(r.out) > 0 {
			return false
		}
	}
	if len(r.out) > 0 {
		r.vector = append(r.vector, r.out)
	}
	var whole, faulted bool
	var n int
	r.vector, whole = t.gather(r.vector, mem, zeros[:])
	if lend {
		n, faulted = r.lend(lender)
	} else {
		if whole {
			r.vector = append(r.vector, t.trailer)
		}
		n, faulted = r.write()
	}
	if faulted {
		t.fail(t.at/t.Size, wire.Storage)
	}
	t.at += r.sent(n)
	if t.at >= t.total() {
		r.finish(t.at - t.total())
	}
	return n > 0 || faulted
}

func (r *responder) receivePayload(mem []byte) bool {
	t := &r.current
	var whole, faulted bool
	var n int
	r.vector, whole = t.gather(r.vector, mem, transport.Discard[:])
	if len(r.in) > 0 { // The small lane reads ahead.
		if faulted = !memops.Copy(r.vector[0], r.in); !faulted {
			n = min(len(r.vector[0]), len(r.in))
			r.in = r.in[n:]
		}
		clear(r.vector)
		r.vector = r.vector[:0]
	} else {
		r.in = r.buf.in[:0]
		if whole {
			r.vector = append(r.vector, r.in[:wire.MinRequest])
		}
		n, faulted = r.read(1)
		r.in = r.in[:max(t.at+n-t.total(), 0)]
	}
	if faulted {
		t.fail(t.at/t.Size, wire.Storage)
		t.trailer.SetBegun() // Part of the copy may have come before the fault.
	}
	t.at += n
	if t.stage != nil && t.region != nil {
		t.copyUpTo(min(t.at, t.total()))
	}
	if t.at >= t.total() {
		memops.Fence()
		if t.region != nil {
			t.region.Stored(mem, t.offs, t.Size)
		}
		r.finish(0)
	}
	return n > 0 || faulted
}
