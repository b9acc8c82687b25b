package memory

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/cpu"
)

// Fence makes this goroutine's earlier stores visible before anything that it does later.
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
