package filecopy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/host"
)

// These sinks overwrite the start of something that cannot be replaced.

func fits(size, room int64) error {
	if size > room {
		return fmt.Errorf("it has %d bytes, and the source %d", room, size)
	}
	return nil
}

func regionSink(region *yonder.Region, name string, size int64) (*sink, error) {
	if err := fits(size, region.Size()); err != nil {
		return nil, about("write", name, err)
	}
	r, ctx := region.Remote(), context.Background()
	s := &sink{checksum: checksum{size: size}, name: name, durable: r.Path().Persist != "none", close: func() {}}
	s.write = func(b []byte, off int64) error { return r.Write(ctx, b, off) }
	s.finish = func() error {
		if !s.durable {
			return nil
		}
		return r.Persist(ctx, 0, size)
	}
	return s, nil
}

func deviceSink(name string, size int64) (*sink, error) {
	info, err := os.Stat(name)
	if err == nil && info.Mode().Type() != fs.ModeDevice {
		err = errors.New("it is not a block device, which is what --in-place overwrites")
	}
	if err != nil {
		return nil, about("write", name, err)
	}
	f, err := os.OpenFile(name, os.O_WRONLY|unix.O_EXCL, 0) // That fails if it is mounted.
	if err != nil {
		return nil, about("write", name, err)
	}
	room, err := f.Seek(0, io.SeekEnd)
	if err == nil {
		err = fits(size, room)
	}
	if err != nil {
		f.Close()
		return nil, about("write", name, err)
	}
	s := fileSink(f, name, size, !host.This.BlockDevice(info.Sys().(*syscall.Stat_t).Rdev).Volatile)
	s.finish, s.close = f.Sync, func() { f.Close() }
	return s, nil
}
