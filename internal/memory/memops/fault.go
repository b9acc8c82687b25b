//lint:file-ignore U1000 The assembly uses them.

package memops

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Go ends the process at a fault in a thread that it takes to be in a system call, and a truncated file or a full
// disk is such a fault. So a handler in assembly stands in front of Go's. At a fault within the next two
// routines, or within applyWords on amd64, it makes the routine return at once. They have no frame, so that is safe.
// For every other signal it jumps to the handler that was there before.

// copyOrFault copies n bytes that do not overlap, and reports false if either side faulted. A lone aligned word is never torn.
//
//go:noescape
func copyOrFault(dst, src unsafe.Pointer, n int) bool

// swapOrFault stores next in *p if that equals *old, atomically, and leaves what it found in *old. It reports false if p faulted.
//
//go:noescape
func swapOrFault(p, old *uint64, next uint64) bool

// faulted is where such a routine goes on after a fault. It only returns.
func faulted()

// onFault is the signal handler. The kernel calls it as a C function.
func onFault()

// entries returns the addresses of the routines themselves, where a function value would give a wrapper's.
// The routines that may fault are 0 where there is none.
func entries() (handler uintptr, faulting [3]uintptr)

// The handler reads these. They are set before it is installed.
var (
	faultingCode      [3][2]uintptr // from, and up to
	nextBus, nextSegv uintptr       // the handlers that were there
)

// The handler is installed before the program runs, as Go's own is, so that a library which saves and restores handlers keeps it.
func init() {
	handler, faulting := entries()
	for i, entry := range faulting {
		faultingCode[i] = codeAt(entry)
	}
	interpose(unix.SIGBUS, handler, &nextBus)
	interpose(unix.SIGSEGV, handler, &nextSegv)
}

func codeAt(entry uintptr) [2]uintptr {
	end := entry
	for f := runtime.FuncForPC(end); f != nil && f.Entry() == entry; f = runtime.FuncForPC(end) {
		end++
	}
	return [2]uintptr{entry, end}
}

// interpose replaces a signal's handler, and keeps its flags, its mask and its stack.
func interpose(signal unix.Signal, handler uintptr, next *uintptr) {
	const maskSize, ignored = 8, 1
	var action struct { // the kernel's struct sigaction
		handler uintptr
		_       [3]uint64
	}
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), 0, uintptr(unsafe.Pointer(&action)), maskSize, 0, 0)
	if errno != 0 || action.handler <= ignored {
		return // Go has no handler either, so the program has chosen to die of any fault.
	}
	*next = action.handler
	action.handler = handler
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(&action)), 0, maskSize, 0, 0)
}
