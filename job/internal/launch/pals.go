package launch

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// An apinfoTable says where an array of C structures lies in the file that PALS writes on each host.
type apinfoTable struct {
	EntrySize, Offset int64
	Count             int32
	_                 int32
}

// An apinfoHeader is the part of that file's header that versions 1 to 5 have in common.
type apinfoHeader struct {
	Version                          int32
	_                                int32
	FileSize                         int64
	Profiles, Commands, Ranks, Hosts apinfoTable
}

// palsLayout reads the file that $PALS_APINFO names. Without the file, $PMI_SIZE may still give the size.
func palsLayout() (size int, host string, err error) {
	size, _, _ = number("PMI_SIZE")
	path := variable("PALS_APINFO")
	if path == "" {
		return size, "", errors.New("$PALS_APINFO is not set")
	}
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return size, "", fmt.Errorf("$PALS_APINFO is %.200q: %w", path, errors.Unwrap(err))
	}
	defer file.Close()
	ranks, host, ok := parseAPInfo(file)
	if !ok {
		return size, "", fmt.Errorf("$PALS_APINFO is %.200q, which is not in a known format", path)
	}
	return ranks, host, nil
}

func parseAPInfo(file io.ReaderAt) (size int, host string, ok bool) {
	var header apinfoHeader
	var rank struct{ LocalIndex, Command, Host int32 }
	var node struct {
		ID   int32
		Name [64]byte
	}
	read := func(offset int64, into any) bool {
		return offset >= 0 && binary.Read(io.NewSectionReader(file, offset, int64(binary.Size(into))), binary.NativeEndian, into) == nil
	}
	entry := func(table apinfoTable, index int32, into any) bool {
		if index < 0 || index >= table.Count || table.EntrySize < int64(binary.Size(into)) {
			return false
		}
		return read(table.Offset+int64(index)*table.EntrySize, into)
	}
	if !read(0, &header) || header.Version < 1 || !entry(header.Ranks, 0, &rank) || !entry(header.Hosts, rank.Host, &node) {
		return 0, "", false
	}
	return int(header.Ranks.Count), unix.ByteSliceToString(node.Name[:]), true
}
