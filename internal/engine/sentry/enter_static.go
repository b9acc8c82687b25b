//go:build static

package progressthread

import _ "unsafe" // for go:linkname

// A static build cannot reach the thread's own stack, and on a goroutine's the cipher's checks of the stack would be fatal.
const canDecrypt = false

// The runtime keeps these two for such use: see go.dev/issue/67401.
//
//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// watchUnscheduled runs watch without a processor, on the goroutine's stack.
//
// It takes just over 4 KiB, and so a stack of 8 KiB or more. Go never shrinks a
// stack to less than twice what is in use, so over 3 KiB are always free below.
func (s *Thread) watchUnscheduled() int {
	var ballast [4096]byte
	fd := s.watchAsSystemCall()
	keep(&ballast)
	return fd
}

//go:noinline
func keep(*[4096]byte) {}

//go:nosplit
//go:noinline
func (s *Thread) watchAsSystemCall() int {
	entersyscallblock()
	fd := s.watch()
	exitsyscall()
	return fd
}
