package filecopy

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/memory/file"
	"github.com/yonder-rdma/yonder/internal/sys/atomicfile"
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
		writing.Unlock()
		if err == nil && durable {
			_ = unix.SyncFileRange(int(f.Fd()), off, int64(len(b)), unix.SYNC_FILE_RANGE_WRITE)
		}
		return err
	}}
}

// A veto may refuse the destination base in dir. old is the file that is there, or nil.
type veto func(dir *os.File, base string, old fs.FileInfo) error

// openSink begins the file name, or base within it if it is a folder. A new file gets the mode, and
// one that replaces another takes over its owner, rights and attributes. The veto may be nil.
func openSink(open opener, name, base string, size int64, mode fs.FileMode, veto veto) (*sink, error) {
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
	inspect := func() (*predecessor, error) {
		old, err := findPredecessor(dir, base)
		switch {
		case err != nil || veto == nil:
			return old, err
		case old == nil:
			return nil, veto(dir, base, nil)
		}
		return old, veto(dir, base, old.info)
	}
	old, err := inspect()
	if err != nil {
		dir.Close()
		return nil, about("write", name, err)
	}
	if old != nil {
		mode = 0o600 // Whoever opened the draft before it has its rights could read all that follows.
	}
	d, err := atomicfile.New(dir, base, size, mode)
	if err != nil {
		return nil, about("write", name, err)
	}
	s := fileSink(d.File, name, size, !file.Volatile(d.File))
	s.close = func() { d.Close() }
	s.finish = func() error {
		// It syncs first and looks last, since the old file may have come or changed its rights meanwhile.
		if err := d.Sync(); err != nil {
			return err
		}
		old, err := inspect()
		if err == nil && old != nil {
			err = old.passOn(d.File)
		}
		if err != nil {
			return err
		}
		return d.Replace()
	}
	if old != nil {
		err = old.passOn(d.File) // A refusal should come before the data does.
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
