package memory

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// MapFile maps the whole of a file or a block device.
func MapFile(path string, writable bool) (*Memory, error) {
	mode := os.O_RDONLY
	if writable {
		mode = os.O_RDWR
	}
	// Without O_NONBLOCK a named pipe would wait here for a writer.
	f, err := os.OpenFile(path, mode|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	m := &Memory{Medium: Mapped, ReadOnly: !writable, file: f, Bytes: []byte{}}
	if err := m.mapFile(); err != nil {
		m.Free()
		return nil, err
	}
	return m, nil
}

func (m *Memory) mapFile() error {
	fd := int(m.file.Fd())
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil {
		return err
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		var fs unix.Statfs_t
		if err := unix.Fstatfs(fd, &fs); err != nil {
			return err
		}
		m.shrinks = true
		m.Durable = fs.Type != unix.TMPFS_MAGIC && fs.Type != unix.RAMFS_MAGIC && fs.Type != unix.HUGETLBFS_MAGIC
	case unix.S_IFBLK:
		m.Durable = true
	default:
		return fmt.Errorf("it is neither a regular file nor a block device")
	}
	size, err := m.file.Seek(0, io.SeekEnd)
	if err == nil && size > 0 {
		m.mapping, m.Bytes, err = mapNew(fd, int(size), !m.ReadOnly)
	}
	return err
}

// Present returns how many of the bytes still exist. The rest of a truncated
// file's last page takes stores without a fault and then loses them, so
// catching faults is not enough.
func (m *Memory) Present() int64 {
	size := int64(len(m.Bytes))
	var st unix.Stat_t
	if m.shrinks && unix.Fstat(int(m.file.Fd()), &st) == nil {
		return min(size, st.Size)
	}
	return size
}

// Persist writes a range of a mapped file to its medium.
func (m *Memory) Persist(off, n int64) error {
	// The kernel reports a lost write once, to one caller, and then says that
	// all is well. So calls take turns, and the first failure stays.
	m.syncMu.Lock()
	defer m.syncMu.Unlock()
	if m.syncErr == nil && n > 0 {
		m.syncErr = unix.Msync(m.Bytes[off-off%int64(page):off+n], unix.MS_SYNC)
	}
	return m.syncErr
}
