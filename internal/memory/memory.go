// Package memory makes the memory behind regions, and performs operations on it.
package memory

import (
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/finding"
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

	Storage    finding.Storage
	NICDurable bool // a NIC's write is durable once it is complete
	// WriteThrough, if set, must then follow what a CPU writes for a peer.
	WriteThrough func([]byte) bool

	mapping  []byte   // what Free unmaps
	file     *os.File // the mapped file, or the memfd behind shared memory
	shrinks  bool     // the file can be truncated, or the device resized
	unshared error    // why allocated memory has no memfd

	sharing   sharing
	flusher   flusher
	drain     func(from, to int64) error // the kernel's part in a flush, or nil
	deepFlush *os.File                   // the region's, if a DAX device needs it

	locate sync.Once
	node   int
}

// Borrow wraps the program's own memory.
func Borrow(b []byte) *Memory { return &Memory{Bytes: b, Steady: OnHeap(b)} }

// OnMedium wraps memory that drain makes durable. The simulation has its disks so.
func OnMedium(b []byte, s finding.Storage, drain func(from, to int64) error) *Memory {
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
	if m.Medium == Allocated && m.file != nil {
		m.retire()
	}
	if m.mapping != nil {
		unmap(m.mapping)
	}
	if m.file != nil {
		m.file.Close()
	}
}

// Aligned reports whether b begins on a word.
func Aligned(b []byte) bool { return uintptr(unsafe.Pointer(unsafe.SliceData(b)))%8 == 0 }

const hugePage = 2 << 20

var page = os.Getpagesize()

func roundUp(n, to int) int { return (n + to - 1) / to * to }

// reserve takes address space for n bytes, and returns all of it and a part
// that begins on a multiple of align, and on a huge page if n is large enough to use one.
func reserve(n, align int) (all, part []byte, err error) {
	if align = max(align, page); n >= hugePage {
		align = max(align, hugePage)
	}
	total := roundUp(n, page) + align - page
	p, err := unix.MmapPtr(-1, 0, nil, uintptr(total), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_NORESERVE)
	if err != nil {
		return nil, nil, os.NewSyscallError("mmap", err)
	}
	all = unsafe.Slice((*byte)(p), total)
	skip := roundUp(int(uintptr(p)), align) - int(uintptr(p))
	return all, all[skip : skip+n : skip+n], nil
}

// mapOver replaces the mapping under b with the start of a file, or with zeros if fd is -1.
func mapOver(b []byte, fd, prot, flags int) error {
	if fd < 0 {
		flags = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
	}
	_, err := unix.MmapPtr(fd, 0, unsafe.Pointer(&b[0]), uintptr(len(b)), prot, flags|unix.MAP_FIXED)
	return os.NewSyscallError("mmap", err)
}

// mapNew maps n bytes at a new address. It returns what to unmap later, and the bytes.
func mapNew(fd, n int, writable bool) (mapping, b []byte, err error) {
	return mapAligned(fd, n, 0, writable, unix.MAP_SHARED)
}

func mapAligned(fd, n, align int, writable bool, flags int) (mapping, b []byte, err error) {
	if mapping, b, err = reserve(n, align); err != nil {
		return nil, nil, err
	}
	prot := unix.PROT_READ
	if writable {
		prot |= unix.PROT_WRITE
	}
	if err := mapOver(b, fd, prot, flags); err != nil {
		unmap(mapping)
		return nil, nil, err
	}
	return mapping, b, nil
}

func unmap(b []byte) { _ = unix.MunmapPtr(unsafe.Pointer(&b[0]), uintptr(len(b))) }
