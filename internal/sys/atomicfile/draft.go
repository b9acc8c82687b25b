// Package atomicfile makes files that appear whole and durable, or not at all.
package atomicfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/errs"
)

// A Draft is a file that does not have its name yet. Where the file system
// allows it has no name at all, so that a crash leaves nothing behind.
type Draft struct {
	*os.File
	dir       *os.File
	name      string
	temporary string // its name meanwhile, if it has one
}

// New begins the file name in dir, which it closes with the draft or on an error.
// It fails if size bytes would not fit.
func New(dir *os.File, name string, size int64, perm fs.FileMode) (*Draft, error) {
	d := &Draft{dir: dir, name: name}
	err := d.open(uint32(perm.Perm()))
	if err == nil {
		err = d.fit(size)
	}
	if err != nil {
		d.Close()
		return nil, Classify(err)
	}
	return d, nil
}

func (d *Draft) at() int { return int(d.dir.Fd()) }

func procPath(fd int) string { return fmt.Sprint("/proc/self/fd/", fd) }

func temporaryName() string { return ".yonder-" + rand.Text() }

func (d *Draft) open(perm uint32) error {
	const flags = unix.O_RDWR | unix.O_CLOEXEC
	fd, err := unix.Openat(d.at(), ".", flags|unix.O_TMPFILE, perm)
	if err == nil && unix.Access(procPath(fd), unix.F_OK) != nil { // Without /proc it could never be named.
		unix.Close(fd)
		err = unix.EOPNOTSUPP
	}
	if err == unix.EOPNOTSUPP || err == unix.EISDIR {
		name := temporaryName()
		if fd, err = unix.Openat(d.at(), name, flags|unix.O_CREAT|unix.O_EXCL, perm); err == nil {
			d.temporary = name
		}
	}
	if err == nil {
		d.File = os.NewFile(uintptr(fd), d.name)
	}
	return err
}

// fit looks first, since an allocation that fails has filled the disk for everybody.
func (d *Draft) fit(size int64) error {
	var disk unix.Statfs_t
	if unix.Fstatfs(int(d.Fd()), &disk) == nil && disk.Blocks > 0 && uint64(size) > disk.Bfree*uint64(disk.Frsize) {
		return fmt.Errorf("%w: it takes %d bytes, and %d are free", unix.ENOSPC, size, disk.Bfree*uint64(disk.Frsize))
	}
	return nil
}

// Allocate gives an empty draft the blocks of size bytes of zeros.
func (d *Draft) Allocate(size int64) error {
	if size == 0 {
		return nil
	}
	err := error(unix.EINTR)
	for err == unix.EINTR {
		err = unix.Fallocate(int(d.Fd()), 0, 0, size)
	}
	if err != unix.EOPNOTSUPP {
		return Classify(err)
	}
	zeros := make([]byte, min(size, 1<<20))
	for err = nil; size > 0 && err == nil; size -= int64(len(zeros)) {
		_, err = d.Write(zeros[:min(size, int64(len(zeros)))])
	}
	return Classify(err)
}

// Create gives the file its name, unless that is taken.
func (d *Draft) Create() error {
	named := false
	err := d.finish(func() error {
		err := d.link(d.name)
		named = err == nil
		return err
	})
	if err != nil && named {
		_ = unix.Unlinkat(d.at(), d.name, 0)
	}
	return err
}

// Replace gives the file its name, in place of whatever has it.
func (d *Draft) Replace() error {
	return d.finish(func() error {
		if d.temporary == "" { // A link cannot replace, and a rename needs a name.
			if err := d.link(d.name); err != unix.EEXIST {
				return err
			}
			name := temporaryName()
			if err := d.link(name); err != nil {
				return err
			}
			d.temporary = name
		}
		return unix.Renameat(d.at(), d.temporary, d.at(), d.name)
	})
}

func (d *Draft) link(name string) error {
	if d.temporary == "" {
		return unix.Linkat(unix.AT_FDCWD, procPath(int(d.Fd())), d.at(), name, unix.AT_SYMLINK_FOLLOW)
	}
	err := unix.Renameat2(d.at(), d.temporary, d.at(), name, unix.RENAME_NOREPLACE)
	if err == unix.EINVAL || err == unix.ENOSYS { // as on NFS
		err = unix.Linkat(d.at(), d.temporary, d.at(), name, 0)
	}
	return err
}

// finish has the data reach the disk before the name can, and then the name.
func (d *Draft) finish(name func() error) error {
	err := d.Sync()
	if err == nil {
		err = name()
	}
	if err == nil {
		err = d.Sync() // its count of links
	}
	if err == nil {
		if err = d.dir.Sync(); errors.Is(err, unix.EINVAL) { // Its folders have nothing to sync.
			err = nil
		}
	}
	return Classify(err)
}

// Close drops the file, unless it has been given its name.
func (d *Draft) Close() error {
	if d.temporary != "" {
		_ = unix.Unlinkat(d.at(), d.temporary, 0)
	}
	return errors.Join(d.File.Close(), d.dir.Close())
}

// Classify leaves the path out of a file's error, and makes it an ErrStorage if the disk is to blame.
func Classify(err error) error {
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		err = path.Err
	}
	switch errno, _ := errors.AsType[unix.Errno](err); errno {
	case unix.ENOSPC, unix.EDQUOT, unix.EROFS, unix.EIO:
		return errs.Errorf(errs.ErrStorage, "%w", err)
	}
	return err
}
