//go:build race

package memops

import "unsafe"

// RaceEnabled reports whether the program was built with the race detector.
//
// What orders a peer's access against the owner's own often lies in another
// process, where the race detector cannot see it. So that it does not accuse
// correct programs, a peer's accesses are hidden from it, as a NIC's would be.
const RaceEnabled = true

//go:linkname memmove runtime.memmove
//go:noescape
func memmove(dst, src unsafe.Pointer, n uintptr)

func move(dst, src []byte) {
	memmove(unsafe.Pointer(unsafe.SliceData(dst)), unsafe.Pointer(unsafe.SliceData(src)), uintptr(min(len(dst), len(src))))
}

//go:norace
func load(p *uint64) uint64 {
	v := *p
	LoadFence()
	return v
}

//go:noescape
func compareAndSwap(p *uint64, old, next uint64) bool
