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

// timeSyncs answers LocalSync. It measures the best that a local program can do:
// each write goes to blocks that have been written before, in pages of their own.
func (a *Account) timeSyncs(ctx context.Context, req SyncRequest) (time.Duration, error) {
	size := req.Size
	if size > a.lender.limit {
		return 0, fmt.Errorf("the write is larger than the server's --scratch limit of %d", a.lender.limit)
	}
	if size < 1 || size > maxSyncSize || req.Time > maxSyncTime {
		return 0, fmt.Errorf("the server only times writes of 1 to %d bytes, for up to %v", maxSyncSize, maxSyncTime)
	}
	a.timing.Lock()
	defer a.timing.Unlock()
	a.lender.timing.Lock()
	defer a.lender.timing.Unlock()
	if err := ctx.Err(); err != nil {
		return 0, err
	}
	f, err := os.OpenFile(temporaryPath(a.lender.dir), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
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
	for ; err == nil && (n == 0 || time.Since(start) < req.Time); n++ {
		if _, err = f.WriteAt(b, n%places*size); err == nil {
			err = cmp.Or(syscall.Fdatasync(int(f.Fd())), ctx.Err())
		}
	}
	return time.Since(start) / time.Duration(max(n, 1)), err
}
