package files

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/draft"
	"github.com/yonder-rdma/yonder/internal/memory"
)

// A sink is what a copy writes, at either end.
type sink struct {
	checksum
	name    string
	durable bool
	write   func(b []byte, off int64) error
	finish  func() error
	close   func()
}

// fileSink writes to f, and has the disk work meanwhile so that finishing is short.
func fileSink(f *os.File, name string, size int64, durable bool) *sink {
	var writing sync.Mutex // The kernel has writers take turns too, but they spin.
	return &sink{checksum: checksum{size: size}, name: name, durable: durable, write: func(b []byte, off int64) error {
		writing.Lock()
		_, err := f.WriteAt(b, off)
		if writing.Unlock(); err == nil && durable {
			_ = unix.SyncFileRange(int(f.Fd()), off, int64(len(b)), unix.SYNC_FILE_RANGE_WRITE)
		}
		return err
	}}
}

// openSink begins the file name, or base within it if it is a folder. A file that it replaces keeps its mode.
// It refuses to replace one of the spared files.
func openSink(open opener, name, base string, size int64, mode fs.FileMode, spared ...fs.FileInfo) (*sink, error) {
	const folderFlags = os.O_RDONLY | unix.O_DIRECTORY
	dir, err := open(cmp.Or(name, "."), folderFlags, 0)
	if folder, last := path.Split(name); err == nil {
		name = strings.TrimPrefix(strings.TrimSuffix(cmp.Or(name, "."), "/")+"/"+base, "./")
	} else if last != "" && last != "." && last != ".." {
		base = last
		dir, err = open(cmp.Or(folder, "."), folderFlags, 0)
	}
	if err != nil {
		return nil, about("write", name, err)
	}
	old, err := replaced(dir, base)
	if slices.ContainsFunc(spared, func(file fs.FileInfo) bool { return os.SameFile(file, old) }) {
		err = errors.New("it is published by --file, whose users would go on writing to a file with no name")
	}
	if err != nil {
		dir.Close()
		return nil, about("write", name, err)
	}
	d, err := draft.New(dir, base, size, mode)
	if err != nil {
		return nil, about("write", name, err)
	}
	s := fileSink(d.File, name, size, !memory.Volatile(d.File))
	if s.finish, s.close = d.Replace, func() { d.Close() }; old != nil {
		st := old.Sys().(*syscall.Stat_t)
		_ = d.Chown(int(st.Uid), int(st.Gid)) // It takes a privilege.
		err = d.Chmod(old.Mode().Perm())
	}
	if err == nil && s.durable { // In memory it would take as long as the copy.
		err = d.Allocate(size)
	}
	if err != nil {
		d.Close()
		return nil, about("write", name, err)
	}
	return s, nil
}

// replaced returns the file that has a name in dir, if any, and fails if a copy should not take its place.
func replaced(dir *os.File, name string) (fs.FileInfo, error) {
	if name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
		return nil, errors.New("that is not the name of a file")
	}
	fd, err := unix.Openat(int(dir.Fd()), name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err == unix.ENOENT {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), name)
	defer f.Close()
	info, err := f.Stat()
	if err == nil {
		err = regular(info)
	}
	if err == nil { // A rename would not ask.
		err = unix.Faccessat(int(dir.Fd()), name, unix.W_OK, unix.AT_EACCESS)
	}
	return info, err
}

func (s *sink) pass(b []byte, off int64) error {
	s.add(b, off)
	return about("write", s.name, s.write(b, off))
}

// commit finishes the destination, if it is what the source has read.
func (s *sink) commit(theirs uint32) error {
	switch sum, whole := s.result(); {
	case !whole:
		return about("write", s.name, errIncomplete)
	case sum != theirs:
		return about("write", s.name, fmt.Errorf("the data was damaged on its way: its CRC-32C is %08x, and the source's %08x", sum, theirs))
	}
	return about("write", s.name, s.finish())
}
