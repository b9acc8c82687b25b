package fabric

import (
	"errors"
	"sync"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A role is what one end does in a transfer.
type role uint8

const (
	watches role = iota // the other end's RMA
	reads
	writes
	confirms // a write, with a read that cannot overtake it
	sends
	receives
)

// roleOf returns a side's, in a class of operation.
func (m methods) roleOf(s side, class access.Set) role {
	hasBytes := (class == access.Read) == (s == owner)
	switch way := m[class]; {
	case way == byChunks && hasBytes:
		return sends
	case way == byChunks:
		return receives
	case (way == byOwner) != (s == owner):
		return watches
	case hasBytes:
		return writes
	}
	return reads
}

// A transfer is one end's part in moving a run of bytes.
type transfer struct {
	end    *end
	client client
	wire.Errand
	role  role
	bytes []byte
	far   wire.Place

	// What the bytes are registered by: one of these, or the client's own.
	descriptor uintptr
	once       pin
	shared     *pin
	bounce     slot

	issued, moved int  // bytes
	awaitsOwner   bool // for its Done
	from          int  // in its job
}

// A client hears of a transfer's end, unless the endpoint closes first. If it is declined, by the owner or as unwanted, nothing has moved.
type client interface {
	ended(t *transfer, declined bool)
}

var spareTransfers = sync.Pool{New: func() any { return new(transfer) }}

func (e *end) newTransfer(c client, bytes []byte) *transfer {
	t := spareTransfers.Get().(*transfer)
	t.end, t.client, t.bytes = e, c, bytes
	return t
}

func (t *transfer) free() {
	if t.shared != nil {
		t.shared.release()
	}
	t.once.unpin()
	t.bounce.free()
	*t = transfer{}
	spareTransfers.Put(t)
}

// request starts a transfer of this end's, with a region at a place. own has its bytes, unless they are in a slot.
func (t *transfer) request(class access.Set, own *pin, region uint64, at wire.Place, off uint64) {
	e, p := t.end, t.end.pipe.peer
	e.pipe.lastID++
	t.ID, t.role, t.far = e.pipe.lastID, p.methods.roleOf(caller, class), wire.Place{Address: at.Address + off, Key: at.Key}
	t.descriptor = t.bounce.descriptor
	if own != nil {
		t.descriptor = own.Descriptor
	}
	t.begin()
	if p.methods[class] == byDevice {
		e.queue.Push(t)
		return
	}
	t.Word, t.End, t.Pipe, t.Region, t.Off, t.Size = wire.AskRead, uint8(e.index), e.pipe.number, region, off, uint32(len(t.bytes))
	t.awaitsOwner, t.Callers = true, own.place(t.bytes)
	if class == access.Write {
		t.Word = wire.AskWrite
	}
	p.sendErrand(t.Errand)
}

func (t *transfer) begin() {
	e := t.end
	e.transfers[t.ID] = t
	e.load += len(t.bytes)
	e.heat()
	e.pipe.peer.progressed(t)
}

// hearOfErrand takes the owner's word.
func (p *peer) hearOfErrand(word wire.Errand) {
	if p.outlet == nil || p.outlet.number != word.Pipe || int(word.End) >= len(p.outlet.ends) {
		return
	}
	e := p.outlet.ends[word.End]
	switch t := e.transfers[word.ID]; {
	case t == nil || !t.awaitsOwner:
	case word.Word == wire.Done:
		t.awaitsOwner = false
		t.advance(0)
	case t.Word == wire.Proceed: // The provider has its bytes, and nothing but Done may follow.
		e.fail(errors.New("the owner is out of step"))
	case word.Word == wire.Declined:
		t.finish(true)
	case t.role == sends:
		t.Word = wire.Proceed
		e.queue.Push(t)
		p.touch()
	}
}

// pump posts until the provider has no room.
func (e *end) pump() {
	for bytes := 0; e.queue.Len() > 0 && e.broken == nil; {
		// Sockets are written within the post, and the hub's other work should not wait for much of that.
		if bytes >= maxPiece && e.scope.hub.sockets {
			e.pipe.peer.touch()
			return
		}
		t := e.queue.All()[0]
		if t.unwanted() {
			e.queue.Pop().finish(true)
			continue
		}
		op, n, err := t.next()
		if err == nil {
			err = e.post(op)
		}
		if t.role != reads {
			bytes += n
		}
		if err == ofi.ErrAgain {
			e.pipe.peer.touch()
			return
		} else if err != nil {
			e.fail(err)
		} else if t.issued += n; t.issued == len(t.bytes) {
			e.queue.Pop()
		}
	}
}

// unwanted reports whether the transfer is of a cancelled job, and neither the provider nor the owner knows of it yet.
func (t *transfer) unwanted() bool {
	j, ok := t.client.(*job)
	return ok && t.issued == 0 && !t.awaitsOwner && (j.cancelled || j.Cancelling.Load())
}

// next returns the transfer's next post, and how many of its bytes that moves.
func (t *transfer) next() (op *post, n int, err error) {
	e := t.end
	var s slot
	if t.role == sends || t.role == confirms {
		if s, err = e.scope.small.take(); err != nil {
			return nil, 0, err
		}
	}
	op = newPost(t, ofi.Read, e.far, s)
	switch t.role {
	case sends:
		n = min(len(t.bytes)-t.issued, e.pipe.peer.slot-wire.ChunkHeader)
		op.Verb, op.Descriptors = ofi.Send, [2]uintptr{s.descriptor, t.descriptor}
		op.Bufs = [2][]byte{wire.Chunk{Errand: t.ID, Off: uint32(t.issued)}.Append(s.bytes[:0]), t.bytes[t.issued:][:n]}
	case confirms:
		op.Bufs[0], op.Descriptors[0], op.Address, op.Key = s.bytes[:1], s.descriptor, e.pad.Address, e.pad.Key
	case writes:
		op.Verb = ofi.Write
		fallthrough
	default:
		n = len(t.bytes)
		op.Bufs[0], op.Descriptors[0], op.Address, op.Key = t.bytes, t.descriptor, t.far.Address, t.far.Key
	}
	return op, n, nil
}

func (t *transfer) completed(op *post, _ int, err error) {
	switch e, p := t.end, t.end.pipe.peer; {
	case err != nil:
		e.fail(err)
	case t.role == sends:
		t.advance(len(op.Bufs[1]))
	case t.role == writes && p.hub.hasty && p.methods[access.Write] == byDevice:
		t.role = confirms
		e.queue.Push(t)
		p.touch()
	default:
		t.advance(len(t.bytes))
	}
}

// completed takes a chunk.
func (e *end) completed(op *post, n int, err error) {
	defer e.relisten(op)
	var c wire.Chunk
	if err == nil {
		c, err = wire.ParseChunk(op.Bufs[0][:n])
	}
	if t := e.transfers[c.Errand]; err != nil {
		e.fail(err)
	} else if t == nil || t.role != receives || int(c.Off)+len(c.Data) > len(t.bytes) || t.moved+len(c.Data) > len(t.bytes) {
		e.fail(errors.New("a chunk that was not asked for"))
	} else {
		memops.Move(t.bytes[c.Off:], c.Data)
		t.advance(len(c.Data))
	}
}

func (t *transfer) advance(n int) {
	t.end.steps++
	t.moved += n
	if !t.awaitsOwner && (t.moved == len(t.bytes) || t.role == watches) {
		t.finish(false)
	}
}

func (t *transfer) finish(declined bool) {
	e, p := t.end, t.end.pipe.peer
	delete(e.transfers, t.ID)
	e.load -= len(t.bytes)
	t.once.unpin() // before the caller has its memory back
	p.progressed(t)
	t.client.ended(t, declined)
	t.free()
	p.touch()
}
