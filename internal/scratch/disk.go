package scratch

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/yonder-rdma/yonder"
)

// maxSyncSize and maxSyncTime limit a server's measurement of its disk.
const (
	maxSyncSize = 64 << 20
	maxSyncTime = time.Minute
)

func temporaryPath(dir string) string {
	if dir = cmp.Or(dir, os.Getenv("TMPDIR")); dir == "" {
		dir = os.TempDir()
		if _, err := os.Stat(dir); err != nil { // as in a container that holds nothing but the program
			dir = "."
		}
	}
	return filepath.Join(dir, "yonder-scratch-"+rand.Text())
}

func makeFile(n *yonder.Node, dir string, size int64, a yonder.Access) (*yonder.Region, error) {
	path := temporaryPath(dir)
	r, err := n.CreateFile(path, size, a)
	if err != nil {
		return nil, fmt.Errorf("%w; $TMPDIR or --scratch-dir chooses the folder", err)
	}
	os.Remove(path)
	return r, nil
}

// timeSyncs returns the mean time of a write of size bytes and an fdatasync, over about that long.
// It is the best that a local program does: the blocks have been written before, in pages of their own.
func timeSyncs(ctx context.Context, dir string, size int64, over time.Duration) (time.Duration, error) {
	if size < 1 || size > maxSyncSize || over > maxSyncTime {
		return 0, fmt.Errorf("it times writes of 1 to %d bytes, for up to %v", maxSyncSize, maxSyncTime)
	}
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	f, err := os.OpenFile(temporaryPath(dir), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	os.Remove(f.Name())
	b, places := make([]byte, size), min(max(4<<20/size, 1), 1024)
	rand.Read(b)
	for i := int64(0); i < places && err == nil; i++ {
		_, err = f.Write(b)
	}
	if err == nil {
		err = f.Sync()
	}
	n, start := int64(0), time.Now()
	for ; err == nil && (n == 0 || time.Since(start) < over); n++ {
		if _, err = f.WriteAt(b, n%places*size); err == nil {
			err = cmp.Or(syscall.Fdatasync(int(f.Fd())), ctx.Err())
		}
	}
	return time.Since(start) / time.Duration(max(n, 1)), err
}
