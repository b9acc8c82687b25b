package progressthread

import (
	"sync/atomic"
	"unsafe"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A request is the one that the sentry is at.
type request struct {
	kind           wire.Kind
	count, size    int
	sends, returns int // for each operation
	narrow         bool
	payloads       int // where they begin
	length, reply  int
	needs          access.Set
}

// serve performs the request that in begins with, adds its reply to s.out, and
// returns its length. It returns 0, having done nothing, unless all of the
// request is there and every operation in it will succeed.
//
//go:nosplit
func (s *Thread) serve(in []byte) int {
	q := &s.request
	if !q.parse(in) || s.to+q.reply > BufferSize {
		return 0
	}
	r := s.index.Find(*word(in, 8))
	if r == nil || r.Access&q.needs == 0 || !q.fits(in, r.Bytes) {
		return 0
	}
	perform(q, in, r.Bytes, bytesOf(&s.out)[s.to:])
	s.to += q.reply
	return q.length
}

//go:nosplit
func (q *request) parse(in []byte) bool {
	if len(in) < wire.MinRequest || in[wire.NarrowAt] > 1 {
		return false
	}
	header := *word(in, 0)
	q.kind, q.count, q.size = wire.Kind(header), int(uint16(header>>16)), int(header>>32)
	q.needs, q.sends, q.returns = shapeOf(q.kind, q.size)
	q.narrow, q.payloads = in[wire.NarrowAt] == 1, wire.HeaderSize+8*q.count>>in[wire.NarrowAt]
	q.length, q.reply = q.payloads+q.count*q.sends, q.count*q.returns+wire.TrailerHead+(q.count+7)/8
	return q.count >= 1 && q.count <= wire.MaxCount && q.payloads%8 == 0 && q.length <= len(in)
}

//go:nosplit
func (q *request) offset(in []byte, i int) uint64 {
	if q.narrow {
		return uint64(*(*uint32)(unsafe.Pointer(&in[wire.HeaderSize+4*i])))
	}
	return *word(in, wire.HeaderSize+8*i)
}

//go:nosplit
func (q *request) fits(in, mem []byte) bool {
	onWords := q.kind != wire.Read && q.kind != wire.Write
	for i := range q.count {
		off := q.offset(in, i)
		if q.size > len(mem) || off > uint64(len(mem)-q.size) || onWords && (off|uint64(uintptr(unsafe.Pointer(&mem[0]))))%8 != 0 {
			return false
		}
	}
	return true
}

//go:nosplit
func (q *request) perform(in, mem, out []byte) {
	clear(out[:q.reply])
	for i := range q.count {
		target := mem[q.offset(in, i):][:q.size]
		payload := in[q.payloads+i*q.sends:]
		if q.kind == wire.Read {
			copy(out[i*q.size:], target)
		} else if q.kind == wire.Write {
			copy(target, payload)
		} else if old := update(q.kind&^wire.Fetch, word(target, 0), payload); q.returns > 0 {
			*word(out, 8*i) = old
		}
	}
	memops.Fence()
}

// shapeOf is wire's Needs, Sends and Returns, with no right that would do for what the sentry leaves alone.
//
//go:nosplit
func shapeOf(kind wire.Kind, size int) (needs access.Set, sends, returns int) {
	if kind&wire.Fetch != 0 {
		returns = 8
	}
	switch base := kind &^ wire.Fetch; {
	case kind == wire.Read:
		return access.Read, 0, size
	case kind == wire.Write:
		return access.Write, size, 0
	case size != 8 || base < wire.Load || base > wire.CompareAndSwap:
		return 0, 0, 0
	case base == wire.Load:
		return access.Read, 0, returns
	case base == wire.CompareAndSwap:
		return access.Atomic, 16, returns
	}
	return access.Atomic, 8, returns
}

//go:nosplit
func update(kind wire.Kind, p *uint64, operands []byte) (old uint64) {
	switch kind {
	case wire.Load:
		return atomic.LoadUint64(p)
	case wire.Add:
		return atomic.AddUint64(p, *word(operands, 0)) - *word(operands, 0)
	}
	for {
		old = atomic.LoadUint64(p)
		next := *word(operands, 0)
		switch kind {
		case wire.And:
			next &= old
		case wire.Or:
			next |= old
		case wire.Xor:
			next ^= old
		case wire.CompareAndSwap:
			if old != next {
				return old
			}
			next = *word(operands, 8)
		}
		if atomic.CompareAndSwapUint64(p, old, next) {
			return old
		}
	}
}

//go:nosplit
func word(b []byte, off int) *uint64 { return (*uint64)(unsafe.Pointer(&b[off])) }
