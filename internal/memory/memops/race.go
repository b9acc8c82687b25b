//go:build race

package memops

import "unsafe"

// RaceEnabled reports whether the program was built with the race detector.
//
// What orders a peer's access against the owner's own often lies in another process, where the race detector
// cannot see it. So that it does not accuse correct programs, a peer's accesses are hidden from it, as a NIC's are.
const RaceEnabled = true

// The runtime promises to keep this: see go.dev/issue/67401.
//
//go:linkname memmove runtime.memmove
//go:noescape
func memmove(dst, src unsafe.Pointer, n uintptr)

// move is the built-in copy, hidden from the race detector. It stays within the shorter of the two slices.
func move(dst, src []byte) {
	memmove(unsafe.Pointer(unsafe.SliceData(dst)), unsafe.Pointer(unsafe.SliceData(src)), uintptr(min(len(dst), len(src))))
}
