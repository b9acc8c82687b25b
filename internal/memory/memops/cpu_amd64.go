package memops

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// Fence makes this goroutine's earlier stores visible before anything that it does later.
//
//go:nosplit
func Fence() {
	var scratch uint32
	atomic.AddUint32(&scratch, 0)
}

// LoadFence orders earlier loads before later ones, as this CPU does by itself.
func LoadFence() {}

// prefetch starts to fetch the line at each offset. It cannot fault, whatever they are.
//
//go:noescape
func prefetch(mem []byte, offs []uint64)

// The assembly can name only this package's constants.
//
//lint:ignore U1000 It does use them.
const addKind, xorKind = wire.Add, wire.Xor

// applyWords is applyEach for adds, xors or writes of 8 bytes. mem has a word at
// least, *at is below len(offs), and there is an operand for each offset. At a fault
// it returns (see fault.go). Among writes *at is then as it was, since counting them would halve their speed.
//
//go:noescape
func applyWords(at *int, mem []byte, offs, operands []uint64, kind wire.Kind)

// copyLines copies n bytes, a positive multiple of 128, and prefetches as many at next.
//
//go:noescape
func copyLines(dst, src, next *byte, n int)

// moveAhead is move for equal, separate buffers, which fetches next meanwhile.
func moveAhead(dst, src, next []byte) {
	body := len(dst) &^ 127
	if cpu.X86.HasAVX2 && body > 0 {
		copyLines(&dst[0], &src[0], unsafe.SliceData(next), body)
		dst, src = dst[body:], src[body:]
	}
	move(dst, src)
}

// streamLines copies n bytes, a positive multiple of 128, to a dst that begins on a cache line.
//
//go:noescape
func streamLines(dst, src *byte, n int)

// stream is move for equal, separate buffers, with stores that bypass the cache.
func stream(dst, src []byte) {
	head := int(-uintptr(unsafe.Pointer(&dst[0])) % 64)
	body := (len(dst) - head) &^ 127
	if !cpu.X86.HasAVX2 || body <= 0 {
		move(dst, src)
		return
	}
	move(dst[:head], src)
	streamLines(&dst[head], &src[head], body)
	move(dst[head+body:], src[head+body:])
}
