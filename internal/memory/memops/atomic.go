package memops

import (
	"sync/atomic"
	"unsafe"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// Word returns the word at off. It is safe only because the caller has checked that all 8 bytes lie within b.
func Word(b []byte, off int64) *uint64 {
	return (*uint64)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(b)), off))
}

// Aligned reports whether b begins at a multiple of 8 bytes.
//
//go:nosplit
//go:norace
func Aligned(b []byte) bool { return uintptr(unsafe.Pointer(unsafe.SliceData(b)))%8 == 0 }

// Store sets a word of shared memory, before any load that follows. Outside Go's
// heap, the race detector's atomic.StoreUint64 would let such a load overtake it.
func Store(p *uint64, v uint64) { atomic.SwapUint64(p, v) }

// Atomic performs one atomic on *p, which must not fault, and returns the old value.
// A compare-and-swap expects a and stores b. The other kinds use only a.
func Atomic(kind wire.Kind, p *uint64, a, b uint64) uint64 {
	kind = kind.Base()
	if RaceEnabled { // The race detector does not see into assembly.
		old, ok := atomicOrFault(kind, p, a, b)
		if !ok {
			panic("yonder: an atomic has touched memory that is not mapped")
		}
		return old
	}
	switch kind {
	case wire.Load:
		return atomic.LoadUint64(p)
	case wire.Add:
		return atomic.AddUint64(p, a) - a
	case wire.Swap:
		return atomic.SwapUint64(p, a)
	}
	for {
		old := atomic.LoadUint64(p)
		next := b
		switch {
		case kind == wire.And:
			next = old & a
		case kind == wire.Or:
			next = old | a
		case kind == wire.Xor:
			next = old ^ a
		case old != a:
			return old
		}
		if atomic.CompareAndSwapUint64(p, old, next) {
			return old
		}
	}
}
