package sys

import "unsafe"

// These are functions of Go's runtime, which has promised to keep them: see go.dev/issue/67401.
// They are declared and not wrapped, because each records the stack frame of its caller.
//
// Between an Enter and ExitSyscall the goroutine has no Go processor. It must not grow its
// stack, allocate, store a pointer or panic, so the caller and all that it calls must be nosplit.

// EnterSyscall lets the runtime take the goroutine's processor if the call lasts.
//
//go:linkname EnterSyscall runtime.entersyscall
func EnterSyscall()

// EnterSyscallBlock gives up the goroutine's processor at once.
//
//go:linkname EnterSyscallBlock runtime.entersyscallblock
func EnterSyscallBlock()

// ExitSyscall waits for a processor again.
//
//go:linkname ExitSyscall runtime.exitsyscall
func ExitSyscall()

// Cgocall calls the C function fn with arg, on the thread's own stack. The memory at arg
// may be on the goroutine's stack, which moves only if C calls back into Go.
//
//go:linkname Cgocall runtime.cgocall
//go:noescape
func Cgocall(fn, arg unsafe.Pointer) int32
