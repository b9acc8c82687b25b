package memory

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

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
