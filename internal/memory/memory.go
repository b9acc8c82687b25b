// Package memory makes the memory behind regions, and performs operations on it.
package memory

import (
	"os"
	"sync"
	"syscall"
	"unsafe"

	"github.com/yonder-rdma/yonder/internal/diag"
)

// A Medium is where memory came from.
type Medium uint8

// The media.
const (
	Borrowed  Medium = iota // the program's own
	Allocated               // made by Alloc, and never reused once freed
	Mapped                  // a file or a block device, whose pages the kernel may take away
	Device                  // a DAX device, whose pages stay
	Graphics                // a GPU's, which the CPU cannot touch
)

// Memory is a run of bytes with a fixed address.
type Memory struct {
	Bytes    []byte
	Medium   Medium
	ReadOnly bool // for the owner too
	Steady   bool // no access to it can fault

	GPU  GPU   // or nil
	Disk *Disk // of a file that has a page cache and a disk, or nil

	Storage    diag.Storage
	NICDurable bool // a NIC's write is durable once it is complete
	// WriteThrough, if set, must then follow what a CPU writes for a peer.
	WriteThrough func([]byte) bool

	mapping  []byte   // what Free unmaps or retires
	file     *os.File // the mapped file, or the memfd behind shared memory
	shrinks  bool     // the file can be truncated, or the device resized
	unshared error    // why peers cannot map allocated memory

	backing   *backing        // or nil if no access waits for a disk
	freezable syscall.RawConn // the file, if it lies in a file system; a call on it may outlast Free

	sharing   sharing
	flusher   flusher
	drain     func(from, to int64) error // the kernel's part in a flush, or nil
	deepFlush *os.File                   // the region's, if a DAX device needs it

	locate sync.Once
	node   int
}

// Borrow wraps the program's own memory.
func Borrow(b []byte) *Memory {
	if OnHeap(b) {
		return &Memory{Bytes: b, Steady: true}
	}
	return &Memory{Bytes: b, backing: backingOf(b)}
}

// OnMedium wraps memory that drain makes durable. The simulation has its disks so.
func OnMedium(b []byte, s diag.Storage, drain func(from, to int64) error) *Memory {
	return &Memory{Bytes: b, Medium: Mapped, Storage: s, drain: drain}
}

// OnHeap reports whether b is in Go's heap. Elsewhere it may be a file, or read-only.
func OnHeap(b []byte) bool {
	object, _, _ := findObject(uintptr(unsafe.Pointer(unsafe.SliceData(b))), 0, 0)
	return object != 0
}

// The runtime keeps this for such use: see go.dev/issue/67401.
//
//go:linkname findObject runtime.findObject
func findObject(p, refBase, refOff uintptr) (base uintptr, span unsafe.Pointer, index uintptr)

// Free releases the memory. Nothing in this process may use it any more.
func (m *Memory) Free() {
	if m.flusher.busy.Wait(); m.deepFlush != nil {
		m.deepFlush.Close()
	}
	if m.sharing.free(); m.Disk != nil {
		m.Disk.close()
	}
	if m.Medium == Allocated && m.mapping != nil {
		m.discardPages()
	}
	switch {
	case m.mapping == nil:
	case m.Medium == Borrowed: // from MapShared
		unmap(m.mapping)
	default:
		retire(m.mapping)
	}
	if m.file != nil {
		m.file.Close()
	}
}

// Aligned reports whether b begins on a word.
func Aligned(b []byte) bool { return uintptr(unsafe.Pointer(unsafe.SliceData(b)))%8 == 0 }
