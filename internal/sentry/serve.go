package sentry

import (
	"sync/atomic"
	"unsafe"

	"github.com/yonder-rdma/yonder/internal/finding"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// serve performs the request that in begins with, adds its reply to s.out, and
// returns its length. It returns 0, having done nothing, unless all of the
// request is there and every operation in it will succeed.
//
//go:nosplit
func (s *Sentry) serve(in []byte) int {
	if len(in) < wire.MinRequest || in[1] != 0 {
		return 0
	}
	kind, count, size := wire.Kind(in[0]), int(uint16(*word(in, 0)>>16)), int(*word(in, 0)>>32)
	needs, sends, returns := shapeOf(kind, size)
	payload := wire.HeaderSize + 8*count
	length, reply := payload+count*sends, count*returns+wire.TrailerHead+(count+7)/8
	if count < 1 || count > wire.MaxCount || length > len(in) || s.to+reply > BufferSize {
		return 0
	}
	r := s.index.Find(*word(in, 8))
	if r == nil || r.Access&needs == 0 || size > len(r.Bytes) {
		return 0
	}
	onWords := kind != wire.Read && kind != wire.Write
	for i := range count {
		off := *word(in, wire.HeaderSize+8*i)
		if off > uint64(len(r.Bytes)-size) || onWords && (off|uint64(uintptr(unsafe.Pointer(&r.Bytes[0]))))%8 != 0 {
			return 0
		}
	}
	out := bytesOf(&s.out)[s.to:][:reply]
	clear(out)
	for i := range count {
		target := r.Bytes[*word(in, wire.HeaderSize+8*i):][:size]
		if onWords {
			if old := update(kind&^wire.Fetch, word(target, 0), in[payload+i*sends:]); returns > 0 {
				*word(out, 8*i) = old
			}
		} else if kind == wire.Read {
			copy(out[i*size:], target)
		} else {
			copy(target, in[payload+i*size:])
		}
	}
	memory.Fence()
	s.to += reply
	return length
}

// shapeOf is wire's Needs, Sends and Returns, with no right that would do for what the sentry leaves alone.
//
//go:nosplit
func shapeOf(kind wire.Kind, size int) (needs finding.Access, sends, returns int) {
	if kind&wire.Fetch != 0 {
		returns = 8
	}
	switch base := kind &^ wire.Fetch; {
	case kind == wire.Read:
		return finding.Read, 0, size
	case kind == wire.Write:
		return finding.Write, size, 0
	case size != 8 || base < wire.Load || base > wire.CompareAndSwap:
		return 0, 0, 0
	case base == wire.Load:
		return finding.Read, 0, returns
	case base == wire.CompareAndSwap:
		return finding.Atomic, 16, returns
	}
	return finding.Atomic, 8, returns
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
