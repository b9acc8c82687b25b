package memory

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/sys/atomicfile"
)

// MapFile maps the whole of a file, a block device or a DAX device.
func MapFile(path string, writable bool) (*Memory, error) {
	mode := os.O_RDONLY
	if writable {
		mode = os.O_RDWR
	}
	// Opening some devices has an effect.
	var st unix.Stat_t
	if unix.Stat(path, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFCHR && !host.This.CharDevice(st.Rdev).DAX {
		return nil, errUnmappable
	}
	// Without O_NONBLOCK a named pipe would wait here for a writer.
	f, err := os.OpenFile(path, mode|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, atomicfile.Classify(err)
	}
	m, err := mapOpen(f, writable)
	if err != nil {
		return nil, err
	}
	if writable && m.freezable != nil {
		if err := syncName(path); err != nil {
			m.Free()
			return nil, atomicfile.Classify(err)
		}
	}
	return m, nil
}

// syncName makes a file's name durable, without which a power cut could take what has been persisted.
// A folder that may not be read or has no sync is left alone, and so is a file that has no name.
func syncName(path string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil
	}
	dir, err := os.Open(filepath.Dir(path))
	if err == nil {
		defer dir.Close()
		err = dir.Sync()
	}
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

var errUnmappable = errors.New("it is not a regular file, a block device or a DAX device")

// CreateFile is MapFile for a new file of size bytes of zeros.
func CreateFile(path string, size int64) (*Memory, error) {
	if _, err := os.Lstat(path); err == nil {
		return nil, unix.EEXIST // Before any blocks are spent on it.
	}
	folder, name := filepath.Split(path)
	if name == "" {
		return nil, diag.Errorf(fs.ErrInvalid, "the path does not end in a name")
	}
	dir, err := os.OpenFile(cmp.Or(folder, "."), os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, atomicfile.Classify(err)
	}
	d, err := atomicfile.New(dir, name, size, 0o666)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	if err := d.Allocate(size); err != nil {
		return nil, err
	}
	fd, err := unix.FcntlInt(d.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	m, err := mapOpen(os.NewFile(uintptr(fd), path), true)
	if err != nil {
		return nil, err
	}
	if err := d.Create(); err != nil {
		m.Free()
		return nil, err
	}
	return m, nil
}

// mapOpen takes f over.
func mapOpen(f *os.File, writable bool) (*Memory, error) {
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
	var device host.Device
	var medium string
	var err error
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		m.shrinks, medium, device = true, "file", deviceUnder(fd)
		flags := unix.MAP_SHARED
		if allowsSync(fd) {
			medium, flags = FSDAX, mapSync
		}
		err = m.mapWhole(st.Size, 0, flags)
	case unix.S_IFBLK:
		m.shrinks, medium, device, st.Dev, st.Ino = true, "block-device", host.This.BlockDevice(st.Rdev), st.Rdev, 0
		if st.Size, err = m.file.Seek(0, io.SeekEnd); err == nil {
			err = m.mapWhole(st.Size, 0, unix.MAP_SHARED)
		}
	case unix.S_IFCHR:
		if medium, device, st.Dev, st.Ino = DevDAX, host.This.CharDevice(st.Rdev), st.Rdev, 0; !device.DAX {
			return errUnmappable
		}
		m.Medium, err = Device, m.mapWhole(device.Size, int(device.Align), unix.MAP_SHARED)
	default:
		return errUnmappable
	}
	if err != nil {
		return err
	}
	m.chooseMethod(medium, device)
	if m.Medium == Mapped && !device.Volatile {
		m.backing = backingOn(st.Dev)
		if st.Mode&unix.S_IFMT == unix.S_IFREG {
			m.freezable, _ = m.file.SyscallConn() // It fails only for nil.
		}
	}
	id := fnv.New64a()
	fmt.Fprint(id, host.This.Kernel(), " ", st.Dev, " ", st.Ino)
	m.Storage.ID = id.Sum64()
	return nil
}

// Under mapSync a fault makes the file's own records durable. Only persistent memory allows it.
const mapSync = unix.MAP_SHARED_VALIDATE | unix.MAP_SYNC

// allowsSync tries it at any address, since a fixed mapping that fails may leave a hole for another thread to fill.
func allowsSync(fd int) bool {
	b, err := unix.Mmap(fd, 0, page, unix.PROT_READ, mapSync)
	return err == nil && unix.Munmap(b) == nil
}

var volatileSystems = map[uint32]string{unix.TMPFS_MAGIC: "tmpfs", unix.RAMFS_MAGIC: "ramfs", unix.HUGETLBFS_MAGIC: "hugetlbfs"}

// deviceUnder returns the device that holds a regular file, as far as it can be told.
func deviceUnder(fd int) host.Device {
	var system unix.Statfs_t
	var st unix.Stat_t
	_, _ = unix.Fstatfs(fd, &system), unix.Fstat(fd, &st)
	if name := volatileSystems[uint32(system.Type)]; name != "" {
		return host.Device{Name: name, Volatile: true}
	}
	return host.This.BlockDevice(st.Dev)
}

// Volatile reports whether a power cut would lose a regular file, however it was synced.
func Volatile(f *os.File) bool { return deviceUnder(int(f.Fd())).Volatile }

func (m *Memory) mapWhole(size int64, align, flags int) error {
	if size == 0 {
		return nil
	}
	mapping, b, err := mapAligned(int(m.file.Fd()), int(size), align, !m.ReadOnly, flags)
	if err == nil {
		m.mapping, m.Bytes = mapping, b
	}
	return err
}

// Present returns how many of the bytes still exist. The rest of a truncated
// file's last page takes stores without a fault and then loses them, so
// catching faults is not enough.
func (m *Memory) Present() int64 {
	size := int64(len(m.Bytes))
	if !m.shrinks {
		return size
	}
	// After an fstat, Linux would record the exact time of the next store, in its journal.
	if now, err := unix.Seek(int(m.file.Fd()), 0, io.SeekEnd); err == nil {
		return min(size, now)
	}
	return size
}
