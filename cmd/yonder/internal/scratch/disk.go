package scratch

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"syscall"
	"time"
)

// maxSyncSize and maxSyncTime limit a server's measurement of its disk.
const (
	maxSyncSize = 64 << 20
	maxSyncTime = time.Minute
)

// timeSyncs repeats a write of size bytes and an fdatasync for the given time, and returns their mean duration.
// It measures the best that a local program can do: each write goes to blocks that have been written before, in pages of their own.
func timeSyncs(ctx context.Context, dir string, size int64, over time.Duration) (time.Duration, error) {
	if size < 1 || size > maxSyncSize || over > maxSyncTime {
		return 0, fmt.Errorf("the server only times writes of 1 to %d bytes, for up to %v", maxSyncSize, maxSyncTime)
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
	places := min(max(4<<20/size, 1), 1024)
	b := make([]byte, size)
	rand.Read(b)
	for i := int64(0); i < places && err == nil; i++ {
		_, err = f.Write(b)
	}
	if err == nil {
		err = f.Sync()
	}
	var n int64
	start := time.Now()
	for ; err == nil && (n == 0 || time.Since(start) < over); n++ {
		if _, err = f.WriteAt(b, n%places*size); err == nil {
			err = cmp.Or(syscall.Fdatasync(int(f.Fd())), ctx.Err())
		}
	}
	return time.Since(start) / time.Duration(max(n, 1)), err
}
