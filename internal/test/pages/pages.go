// Package pages lets a test see where a cache flush has been.
//
// No test can see a line leave the cache. But a flush faults as a load does,
// and so the pages that it brings in, or trips over, show where it has been.
package pages

import (
	"os"
	"runtime"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

var page = os.Getpagesize()

// Untouched maps pages of which none is present yet.
func Untouched(t *testing.T, pages int) []byte {
	b, err := unix.Mmap(-1, 0, pages*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(b) })
	_ = unix.Madvise(b, unix.MADV_NOHUGEPAGE)
	return b
}

// Touched returns the numbers of the pages of b that are present.
func Touched(t *testing.T, b []byte) (pages []int) {
	present := make([]byte, len(b)/page)
	if _, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), uintptr(unsafe.Pointer(&present[0]))); errno != 0 {
		t.Fatal(errno)
	}
	for i, p := range present {
		if p&1 != 0 {
			pages = append(pages, i)
		}
	}
	return pages
}

// Of returns the numbers of the pages that hold a range of bytes.
func Of(from, to int) (pages []int) {
	for i := from / page; from < to && i <= (to-1)/page; i++ {
		pages = append(pages, i)
	}
	return pages
}

// NeedRealFlushes skips a test where the CPU's flush instructions do nothing.
func NeedRealFlushes(t *testing.T) {
	// Under qemu-user, this file shows the host's architecture.
	if text, _ := os.ReadFile("/proc/sys/kernel/arch"); runtime.GOARCH == "arm64" && string(text) == "x86_64\n" {
		t.Skip("an emulator ignores the instructions")
	}
}
