package memops

import (
	"runtime"
	"unsafe"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// A page fault on a file lasts for as long as its disk does not answer. Go takes a thread in a fault to be
// running, so that thread would keep its processor, and the next garbage collection would stop the whole program.
// The functions here tell Go that the thread is in a system call while they touch such memory.
//
// Between entersyscall and exitsyscall a function must not grow the stack, allocate, store a pointer or panic.
// So each is nosplit, calls only its like, and has had its bounds checked beforehand. It may fault only
// within the routines that fault.go names.

// The runtime keeps these two for such use: see go.dev/issue/67401.
//
//go:linkname entersyscall runtime.entersyscall
func entersyscall()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// CopyBlocking is Copy for memory whose page faults may wait for a disk. Only the calling goroutine waits.
func CopyBlocking(dst, src []byte) bool {
	n := min(len(dst), len(src))
	if n == 0 {
		return true
	}
	if overlap(dst[:n], src[:n]) {
		between := make([]byte, n)
		return CopyBlocking(between, src) && CopyBlocking(dst, between)
	}
	return copyUnscheduled(unsafe.Pointer(&dst[0]), unsafe.Pointer(&src[0]), n)
}

//go:nosplit
//go:noinline
//go:norace
func copyUnscheduled(dst, src unsafe.Pointer, n int) bool {
	entersyscall()
	ok := copyOrFault(dst, src, n)
	exitsyscall()
	return ok
}

// ApplyBlocking is Apply for memory whose page faults may wait for a disk. Only the calling goroutine waits.
func ApplyBlocking(mem []byte, size int64, f wire.Frame, offs []uint64, in, out []byte, t wire.Trailer) {
	ops := operations{mem: mem, offs: offs, in: in[:f.Sends()], out: out[:f.Returns()], kind: f.Kind.Base(), size: f.Size}
	if f.Kind == wire.Add || f.Kind == wire.Xor || f.Kind == wire.Write && f.Size == 8 {
		ops.words = wire.Words(ops.in)
	}
	// An offset passes Check if it is below limit, and has none of the bits of misaligned.
	limit, misaligned := uint64(max(len(mem)-f.Size+1, 0)), uint64(0)
	if f.Kind.IsAtomic() {
		misaligned = 7
		if !Aligned(mem) {
			limit = 0
		}
	}
	Fence()
	for i := 0; i < len(offs); i++ {
		end := i
		for end < len(offs) && offs[end] < limit && offs[end]&misaligned == 0 {
			end++
		}
		if f.Size > 0 {
			i = ops.applyUnscheduled(i, end)
		} else {
			i = end
		}
		if i == len(offs) {
			break
		}
		failOperation(i, i < end, Check(mem, size, f, offs[i]), f, out, t)
	}
	Fence()
}

// operations are those of one frame.
type operations struct {
	mem, in, out []byte
	offs         []uint64
	words        []uint64  // in again, if applyWords can do them
	kind         wire.Kind // without Fetch
	size         int
}

// applyUnscheduled performs operations that have passed Check. It returns the one that faulted, or end.
//
//go:nosplit
//go:noinline
//go:norace
func (o *operations) applyUnscheduled(i, end int) int {
	entersyscall()
	if runtime.GOARCH == "amd64" && i < end && len(o.words) > 1 {
		prefetch(o.mem, o.offs[i:min(i+ahead, end)])
		applyWords(&i, o.mem, o.offs[:end], o.words, o.kind) // After a fault, the loop finds out whose it was.
	}
	for ; i < end; i++ {
		if i%8 == 0 && i+ahead/2 < end {
			prefetch(o.mem, o.offs[i+ahead/2:min(i+ahead/2+8, end)])
		}
		if !o.apply(i) {
			break
		}
	}
	exitsyscall()
	return i
}

//go:nosplit
//go:norace
func (o *operations) apply(i int) bool {
	target := unsafe.Pointer(&o.mem[o.offs[i]])
	var a, b, old uint64
	switch o.kind {
	case wire.Read:
		return copyOrFault(unsafe.Pointer(&o.out[i*o.size]), target, o.size)
	case wire.Write:
		return copyOrFault(target, unsafe.Pointer(&o.in[i*o.size]), o.size)
	case wire.Load:
	case wire.CompareAndSwap:
		a = *(*uint64)(unsafe.Pointer(&o.in[16*i]))
		b = *(*uint64)(unsafe.Pointer(&o.in[16*i+8]))
	default:
		a = *(*uint64)(unsafe.Pointer(&o.in[8*i]))
	}
	if !copyOrFault(unsafe.Pointer(&old), target, 8) {
		return false
	}
	for {
		next, stores := nextValue(o.kind, old, a, b)
		if !stores {
			break
		}
		expected := old
		if !swapOrFault((*uint64)(target), &old, next) {
			return false
		}
		if old == expected {
			break
		}
	}
	if len(o.out) > 0 {
		*(*uint64)(unsafe.Pointer(&o.out[8*i])) = old
	}
	return true
}
