package host

import (
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestBothWaysFindTheFileOfAMapping(t *testing.T) {
	f := assert.Must(os.CreateTemp(t.TempDir(), "a name with blanks"))(t)
	defer f.Close()
	page := os.Getpagesize()
	b := assert.Must(unix.Mmap(-1, 0, 3*page, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))(t)
	defer unix.Munmap(b)
	assert.Must(unix.MmapPtr(int(f.Fd()), 0, unsafe.Pointer(&b[page]), uintptr(page), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_FIXED))(t)
	_, before := FileMappedIn(b[:page])
	_, after := FileMappedIn(b[2*page:])
	device, within := FileMappedIn(b)
	if before || after || !within {
		t.Errorf("it finds a file before its mapping: %v; after it: %v; around it: %v", before, after, within)
	}

	maps := assert.Must(os.Open("/proc/self/maps"))(t)
	defer maps.Close()
	address := uint64(uintptr(unsafe.Pointer(&b[0])))
	start, scanned, err := scanFileMappings(maps, address)
	if err != nil || start != address+uint64(page) || scanned != device {
		t.Errorf("the text gives device %#x at %#x (%v), want %#x at %#x", scanned, start, err, device, address+uint64(page))
	}
	if _, _, err := queryFileMapping(maps, address); err != nil && err != unix.ENOTTY && err != unix.ENOSYS {
		t.Errorf("the query fails: %v", err)
	}
}
