package host

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"structs"
	"unsafe"

	"golang.org/x/sys/unix"
)

// FileMappedIn returns the device number of the first file that this process has mapped within b.
func FileMappedIn(b []byte) (device uint64, found bool) {
	maps, err := os.Open("/proc/self/maps")
	if err != nil {
		return 0, false
	}
	defer maps.Close()
	from := uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b))))
	start, device, err := queryFileMapping(maps, from)
	if err != nil && err != unix.ENOENT { // The query came with Linux 6.11.
		start, device, err = scanFileMappings(maps, from)
	}
	return device, err == nil && start < from+uint64(len(b))
}

// queryFileMapping finds the first mapping of a file that ends above an address.
func queryFileMapping(maps *os.File, address uint64) (start, device uint64, err error) {
	const procmapQuery, coveringOrNext, fileBacked = 0xc0686611, 0x10, 0x20
	var query struct { // struct procmap_query
		_                    structs.HostLayout
		size, flags, address uint64
		start                uint64
		_                    [5]uint64
		major, minor         uint32
		_                    [3]uint64
	}
	query.size = uint64(unsafe.Sizeof(query))
	query.flags = coveringOrNext | fileBacked
	query.address = address
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, maps.Fd(), procmapQuery, uintptr(unsafe.Pointer(&query)))
	if errno != 0 {
		return 0, 0, errno
	}
	return query.start, unix.Mkdev(query.major, query.minor), nil
}

// scanFileMappings gives the same result as queryFileMapping by parsing /proc/self/maps, which is far slower.
func scanFileMappings(maps io.Reader, address uint64) (start, device uint64, err error) {
	for lines := bufio.NewScanner(maps); lines.Scan(); {
		var end, offset, inode uint64
		var major, minor uint32
		var rights string
		_, err := fmt.Sscanf(lines.Text(), "%x-%x %s %x %x:%x %d", &start, &end, &rights, &offset, &major, &minor, &inode)
		if err == nil && end > address && inode != 0 {
			return start, unix.Mkdev(major, minor), nil
		}
	}
	return 0, 0, unix.ENOENT
}
