package conformance

import (
	"time"
	"unsafe"

	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

// An efaOperation is an operation in flight, at the end that posted it.
type efaOperation struct {
	op      *ofi.Op // nil if it was injected
	fields  efaOpFields
	verb    ofi.Verb
	to      *efaPeer
	bufs    [2][]byte
	regions [2]*efaRegion
	size    int

	id         uint64
	piece      int   // the size of each
	unsent     []int // the offsets of pieces
	few        [4]int
	unanswered int
	repeated   bool
	received   int
	status     efaStatus
}

// efaOpFields are the fields of an Op, in a form that can be compared.
type efaOpFields struct {
	verb               ofi.Verb
	peer, address, key uint64
	starts             [2]uint64
	lengths            [2]int
	descriptors        [2]uintptr
}

func efaFieldsOf(op *ofi.Op) efaOpFields {
	a, b := op.Bufs[0], op.Bufs[1]
	return efaOpFields{op.Verb, op.Peer, op.Address, op.Key, [2]uint64{ofi.Address(a), ofi.Address(b)}, [2]int{len(a), len(b)}, op.Descriptors}
}

// efaContext returns the first of the words that an Op lends. In flight it holds the Op's address.
func efaContext(op *ofi.Op) *uintptr { return (*uintptr)(unsafe.Pointer(op)) }

var efaLocalRights = [...]uint64{ofi.Receive: ofi.LocalRecv, ofi.Send: ofi.LocalSend, ofi.Read: ofi.LocalRead, ofi.Write: ofi.LocalWrite}

// validate checks an Op against the provider's rules.
func (e *efaEndpoint) validate(op *ofi.Op) *efaOperation {
	f := &efaOperation{op: op, fields: efaFieldsOf(op), verb: op.Verb, bufs: op.Bufs, size: len(op.Bufs[0]) + len(op.Bufs[1])}
	efaRequire(!e.ops[op] && *efaContext(op) != op.Context(), "CONTEXT2: an Op is posted while in flight")
	efaRequire(!e.direct || op.Verb < ofi.Read || len(op.Bufs[1]) == 0, "too many vectors: efa-direct reads and writes with one")
	efaRequire(!e.direct || op.Verb != ofi.Send || f.size <= efaDirectMessage, "a message is over the limit")
	efaRequire(op.Verb == ofi.Receive || f.size <= e.info.MaxTransfer, "a transfer is over the limit")
	if op.Verb != ofi.Receive {
		f.to = e.peer(op.Peer)
	}
	for i, b := range op.Bufs {
		// The binding passes an empty first buffer on, with its descriptor.
		if len(b) == 0 && (i == 1 || f.size == 0) || op.Descriptors[i] == 0 && e.info.MRMode&ofi.MRLocal == 0 {
			continue
		}
		r := e.byDescriptor[op.Descriptors[i]]
		efaRequire(r != nil, "MR_LOCAL: a descriptor is not one of this domain's")
		_, inside := r.at(ofi.Address(b), len(b))
		efaRequire(inside, "MR_LOCAL: a buffer lies outside the registration of its descriptor")
		efaRequire(r.access&efaLocalRights[op.Verb] != 0, "MR_LOCAL: a registration lacks the access for its verb")
		efaRequire(r.serves(e), "MR_ENDPOINT: a descriptor is bound to another endpoint")
		f.regions[i] = r
	}
	return f
}

// copyLocal copies between data and the operation's buffers from off on, unless they have been deregistered.
func (e *efaEndpoint) copyLocal(f *efaOperation, off int, data []byte) efaStatus {
	for i, b := range f.bufs {
		if r := f.regions[i]; r != nil && r.closed {
			return efaBadDescriptor
		}
		skip := min(off, len(b))
		n := min(len(data), len(b)-skip)
		dst, src := b[skip:][:n], data[:n]
		if f.verb == ofi.Send || f.verb == ofi.Write {
			dst, src = src, dst
		}
		if n > 0 {
			e.move(f.verb, dst, src)
		}
		off = off - skip
		data = data[n:]
	}
	return efaOK
}

// start cuts an operation into pieces. None of its bytes are read until its turn comes.
func (e *efaEndpoint) start(f *efaOperation) {
	e.sending++
	if e.provider.Isolated {
		return
	}
	if f.to.link == nil || f.to.link.closed {
		f.to.link = e.dial(f.to.id)
		if f.to.link == nil {
			f.status = efaNoEndpoint
			e.finish(f)
			return
		}
	}
	e.serial++
	f.id = e.serial
	f.piece = efaPiece
	f.unsent = f.few[:1]
	if f.verb != ofi.Send {
		f.piece = min(efaPiece, f.size/(1+e.rand.IntN(len(f.few)))&^127+128)
	}
	for off := f.piece; off < f.size; off += f.piece {
		f.unsent = append(f.unsent, off)
	}
	f.to.link.operations[f.id] = f
	e.ready(f.to.link, f)
}

// ready lets an operation compete for its link, or now and then holds it back for the others to pass.
func (e *efaEndpoint) ready(l *efaLink, f *efaOperation) {
	if !e.oneIn(1024) {
		l.ready[f.verb] = append(l.ready[f.verb], f)
		e.wake(l)
		return
	}
	time.AfterFunc(200*time.Microsecond, func() {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.ready(l, f)
	})
}

// fill sends any piece of any operation, for as long as its verb has room in its window.
func (e *efaEndpoint) fill(l *efaLink) {
	for {
		open := make([]ofi.Verb, 0, len(l.ready))
		for v, operations := range l.ready {
			if len(operations) > 0 && l.unanswered[v] < efaWindow {
				open = append(open, ofi.Verb(v))
			}
		}
		if len(open) == 0 {
			return
		}
		v := open[e.rand.IntN(len(open))]
		f := efaTakeAny(e.rand, &l.ready[v])
		off := efaTakeAny(e.rand, &f.unsent)
		f.unanswered++
		if len(f.unsent) > 0 {
			l.ready[v] = append(l.ready[v], f)
		}
		h := efaHeader{from: e.id, id: f.id, verb: v, key: f.fields.key, address: f.fields.address, size: f.size, offset: off, length: min(f.piece, f.size-off)}
		l.unanswered[v] += h.length
		if v != ofi.Read {
			h.carried = h.length
		}
		head, data := e.addPacket(l, h.carried)
		h.status = e.copyLocal(f, off, data)
		copy(head, h.bytes())
	}
}

// answered takes the target's answer to one piece.
func (e *efaEndpoint) answered(p efaPacket) {
	l, f := p.link, p.link.operations[p.id]
	l.unanswered[f.verb] -= p.length
	if f.verb == ofi.Read && p.status == efaOK {
		p.status = e.copyLocal(f, p.offset, p.data)
	}
	f.status = max(f.status, p.status)
	f.unanswered--
	if f.unanswered > 0 || len(f.unsent) > 0 {
		return
	}
	// A piece lands again a whole round trip after the target could see all of them.
	if f.verb == ofi.Write && f.status == efaOK && f.size > 0 && !f.repeated && e.oneIn(8) {
		f.repeated = true
		f.unsent = append(f.unsent, e.rand.IntN(f.size)/f.piece*f.piece)
		e.ready(l, f)
		return
	}
	if f.status == efaOK {
		e.count(l, f)
	}
	delete(l.operations, f.id)
	e.finish(f)
}

func (e *efaEndpoint) count(l *efaLink, f *efaOperation) {
	t := &efaCounts.devices[e.device]
	moved := &t.sent
	switch native := e.native(f.verb); {
	case f.verb == ofi.Read && native:
		moved = &t.read
	case f.verb == ofi.Read:
		moved = &t.emulatedRead
	case f.verb == ofi.Write && native:
		moved = &t.written
	case f.verb == ofi.Write:
		moved = &t.emulatedWritten
	}
	moved.Add(int64(f.size))
	if f.repeated {
		efaCounts.twice.Add(1)
	}
	l.newest = max(l.newest, f.id)
	if f.id < l.newest {
		efaCounts.reordered.Add(1)
	}
}

func (e *efaEndpoint) finish(f *efaOperation) {
	e.done = append(e.done, f)
	if f.op != nil {
		e.sending--
	}
}
