// Package memops holds the loops that touch memory: copies, atomics, fences and cache flushes.
// They survive a page fault, and report it. All of Yonder's assembly for memory is here.
package memops

import (
	"runtime/debug"
	"sync/atomic"
	"unsafe"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// Word returns the word at off. The caller has checked that it lies within b.
func Word(b []byte, off int64) *uint64 {
	return (*uint64)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(b)), off))
}

// Store sets a word of shared memory, before any load that follows. Outside Go's
// heap, the race detector's atomic.StoreUint64 would let such a load overtake it.
func Store(p *uint64, v uint64) { atomic.SwapUint64(p, v) }

// Guard runs f, and reports false if it touched memory that is not there.
func Guard(f func()) (ok bool) {
	old := debug.SetPanicOnFault(true)
	defer func() {
		debug.SetPanicOnFault(old)
		if ok {
			return
		}
		failure := recover()
		if _, fault := failure.(interface{ Addr() uintptr }); !fault {
			panic(failure)
		}
	}()
	f()
	return true
}

// Copy copies as the built-in does, and reports false if either side faulted.
func Copy(dst, src []byte) bool {
	return Guard(func() { Move(dst, src) })
}

// Deal copies size bytes of src to each of bufs in turn, and reports false if any faulted.
func Deal(bufs [][]byte, src []byte, size int) bool {
	return Guard(func() {
		for i, dst := range bufs {
			move(dst, src[i*size:][:size])
		}
	})
}

// streamFrom is the size from which a copy bypasses the cache. Beyond a core's
// own cache, reading each line only to overwrite it halves the bandwidth.
const streamFrom = 512 << 10

// streamEach is the size from which copies that come to streamFrom together do too.
const streamEach = 16 << 10

// Piece is the most that one uninterruptible copy should move.
const Piece = 1 << 20

// Move copies as the built-in does, faster for large runs.
func Move(dst, src []byte) {
	n := min(len(dst), len(src))
	if n < streamFrom || overlap(dst[:n], src[:n]) {
		move(dst, src)
		return
	}
	for at := 0; at < n; at += Piece {
		end := min(at+Piece, n)
		stream(dst[at:end], src[at:end])
	}
}

// followFrom is the size from which a copy fetches all of the next, and not the first lines of many.
const followFrom = 256

// CopyEach copies between each of bufs, all of one size, and its offset in mem.
// It returns how many it did before one that is out of bounds or faults.
func CopyEach(mem []byte, offs []uint64, bufs [][]byte, write bool) (done int) {
	size := uint64(len(bufs[0]))
	place := func(i int) []byte {
		if off := offs[min(i, len(offs)-1)]; off <= uint64(len(mem)) && size <= uint64(len(mem))-off {
			return mem[off : off+size]
		}
		return nil
	}
	Guard(func() {
		// The CPU's own prefetching has to find each new place by missing it.
		for here := place(0); len(here) > 0 && done < len(bufs); done++ {
			dst, src, next := bufs[done], here, place(done+1)
			if done%(ahead/2) == 0 && size < followFrom {
				prefetch(mem, offs[done:min(done+ahead, len(offs))])
			}
			if write {
				dst, src = src, dst
			}
			switch {
			case size < followFrom || overlap(dst, src):
				move(dst, src)
			case size >= streamEach && size*uint64(len(bufs)) >= streamFrom:
				stream(dst, src)
			default:
				moveAhead(dst, src, next)
			}
			here = next
		}
	})
	return done
}

func overlap(a, b []byte) bool {
	p, q := uintptr(unsafe.Pointer(&a[0])), uintptr(unsafe.Pointer(&b[0]))
	return p < q+uintptr(len(b)) && q < p+uintptr(len(a))
}

// Atomic performs one atomic on *p and returns the old value. The operands of
// a compare-and-swap are the wanted value and the next; the others use only a.
func Atomic(kind wire.Kind, p *uint64, a, b uint64) uint64 {
	kind = kind.Base()
	if !RaceEnabled {
		switch kind {
		case wire.Add:
			return atomic.AddUint64(p, a) - a
		case wire.Swap:
			return atomic.SwapUint64(p, a)
		}
	}
	for {
		old := load(p)
		next, stores := nextValue(kind, old, a, b)
		if !stores || compareAndSwap(p, old, next) {
			return old
		}
	}
}

// nextValue returns what an atomic without Fetch makes of a word, and whether it stores that.
//
//go:nosplit
//go:norace
func nextValue(kind wire.Kind, old, a, b uint64) (next uint64, stores bool) {
	switch kind {
	case wire.Load:
		return old, false
	case wire.Add:
		return old + a, true
	case wire.And:
		return old & a, true
	case wire.Or:
		return old | a, true
	case wire.Xor:
		return old ^ a, true
	case wire.CompareAndSwap:
		return b, old == a
	}
	return a, true
}

// Aligned reports whether b begins on a word.
func Aligned(b []byte) bool { return uintptr(unsafe.Pointer(unsafe.SliceData(b)))%8 == 0 }
