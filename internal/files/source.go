package files

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/draft"
)

// A source is what a copy reads, at either end.
type source struct {
	checksum
	name   string
	mode   fs.FileMode
	reader io.ReaderAt
	file   *os.File // or nil for a region
	opened fs.FileInfo
}

// An opener is os.OpenFile, or the same within a root.
type opener func(name string, flag int, perm fs.FileMode) (*os.File, error)

// openSource takes a block device too if it is asked to. One under a served folder would lead out of that.
func openSource(open opener, name string, devices bool) (*source, error) {
	// Without O_NONBLOCK a named pipe would wait here for a writer.
	f, err := open(name, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, about("read", name, err)
	}
	info, err := f.Stat()
	var size int64
	if err == nil && devices && info.Mode().Type() == fs.ModeDevice {
		size, err = f.Seek(0, io.SeekEnd)
	} else if err == nil {
		size, err = info.Size(), regular(info)
	}
	if err != nil {
		f.Close()
		return nil, about("read", name, err)
	}
	_ = unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_SEQUENTIAL)
	return &source{checksum: checksum{size: size}, name: name, mode: info.Mode().Perm(), reader: f, file: f, opened: info}, nil
}

func regionSource(r *yonder.Region, name string) *source {
	return &source{checksum: checksum{size: r.Size()}, name: name, mode: 0o666, reader: r.Remote()}
}

func regular(info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return errors.New("it is a folder")
	case info.Mode()&fs.ModeSymlink != 0:
		return errors.New("it is a symbolic link")
	case info.Mode().Type() == fs.ModeDevice:
		return errors.New("it is a block device, which takes --in-place, or --file at a server")
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	}
	return nil
}

// about puts the action and the name before an error, if there is one.
func about(action, name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %.300q: %w", action, name, draft.Classify(err))
}

var errChanged = errors.New("it changed during the copy")

func (s *source) pass(b []byte, off int64) error {
	if _, err := s.reader.ReadAt(b, off); err == io.EOF {
		return about("read", s.name, errChanged)
	} else if err != nil {
		return about("read", s.name, err)
	}
	s.add(b, off)
	return nil
}

// seal returns the checksum, if what was read is one state of the file.
func (s *source) seal() (uint32, error) {
	sum, whole := s.result()
	if !whole {
		return 0, about("read", s.name, errIncomplete)
	}
	if s.file == nil {
		return sum, nil
	}
	now, err := s.file.Stat()
	if err == nil && (now.Size() != s.opened.Size() || !now.ModTime().Equal(s.opened.ModTime())) {
		err = errChanged
	}
	if n, _ := s.file.ReadAt([]byte{0}, s.size); n > 0 && err == nil {
		err = errors.New("it holds more than its size says, as files in /proc do")
	}
	return sum, about("read", s.name, err)
}

var errIncomplete = errors.New("the chunks do not come to its size")

func (s *source) close() {
	if s.file != nil {
		s.file.Close()
	}
}
