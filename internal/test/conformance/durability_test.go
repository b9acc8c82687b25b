package conformance

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// dirtyPages returns how many pages of a file a power cut would lose.
func dirtyPages(t *testing.T, path string) uint64 {
	stat := cachestat(t, path)
	return stat.Dirty + stat.Writeback
}

func cachestat(t *testing.T, path string) (stat unix.Cachestat_t) {
	f := assert.Must(os.Open(path))(t)
	defer f.Close()
	if err := unix.Cachestat(uint(f.Fd()), &unix.CachestatRange{}, &stat, 0); err != nil {
		t.Skipf("this kernel cannot count cached pages: %v", err)
	}
	return stat
}

func needDisk(t *testing.T) {
	var system unix.Statfs_t
	assert.OK(t, unix.Statfs(t.TempDir(), &system))
	if system.Type == unix.TMPFS_MAGIC {
		t.Skip("$TMPDIR is not on a disk")
	}
}

func TestPersistWritesTheRangeToTheDisk(t *testing.T) {
	needDisk(t)
	suite{size: 4 * mib, only: onFile}.run(t, func(t *testing.T, p *pair) {
		q := p.queue()
		src := pattern(1, 3*mib)
		for _, writeAndPersist := range []func() error{
			func() error { return errors.Join(p.r.Write(p.ctx, src, 100), p.r.Persist(p.ctx, 100, 3*mib)) },
			func() error {
				q.Write(p.r, src, 100)
				q.Persist(p.r, 100, 3*mib)
				return q.Wait(p.ctx)
			},
		} {
			assert.OK(t, writeAndPersist())
			assert.Equal(t, "pages not on the disk", dirtyPages(t, p.file), 0)
			sameBytes(t, "the file", assert.Must(os.ReadFile(p.file))(t)[100:][:3*mib], src)
		}
		assert.Equal(t, "the path", p.r.Path().Medium+" "+p.r.Path().Persist, "file msync")
		wantError(t, p.r.Persist(p.ctx, 1, 4*mib), yonder.ErrBounds)
		q.Add(p.r, -8, 1)
		persist := q.Persist(p.r, 0, 8)
		wantError(t, errorsByOp(q.Wait(p.ctx))[persist], yonder.ErrSkipped)
		wantError(t, p.publish("read-only", 4096, yonder.Read).Persist(p.ctx, 0, 8), yonder.ErrAccess)
	})
}

func TestVolatileMemoryIsNotDurable(t *testing.T) {
	suite{only: func(r route) bool { return !onFile(r) }}.run(t, func(t *testing.T, p *pair) {
		wantError(t, p.r.Persist(p.ctx, 0, 8), yonder.ErrNotDurable)
		assert.Equal(t, "the path", p.r.Path().Medium+" "+p.r.Path().Persist, "memory none")
	})
}

func TestAQueuedPersistCoversEveryEarlierChange(t *testing.T) {
	needDisk(t)
	const size = 8 * mib
	suite{size: size, only: onFile}.run(t, func(t *testing.T, p *pair) {
		q := p.queue()
		src := pattern(1, size)
		random := rand.New(rand.NewPCG(3, 4))
		for range orInLab(long.Choose(3, 20), 3) {
			for range 1 + random.IntN(3) { // Each is sent while the last may be under way.
				for range 1 + random.IntN(4) {
					n := 1 + random.IntN([]int{16, 8 << 10, 200 << 10, orInLab(5*mib, mib)}[random.IntN(4)])
					q.Write(p.r, src[:n], random.Int64N(int64(size-n)))
					q.Add(p.r, 8*random.Int64N(size/8), 1)
				}
				q.Persist(p.r, 0, size)
			}
			assert.OK(t, q.Wait(p.ctx))
			assert.Equal(t, "pages not on the disk", dirtyPages(t, p.file), 0)
		}
	})
}

func TestWritesAndTheirPersistTakeOneRoundTrip(t *testing.T) {
	needDisk(t)
	p := suite{size: 4 * mib}.connect(t, tcpFileStriped)
	network := p.redialViaProxy()
	file := p.file
	p.openStripes()
	other := p.publish("other", 4096, all)
	q := p.queue()
	for seed, sizes := range [][]int{{8}, {4096}, {100 << 10}, {3 * mib}, {16, 3 * mib}} {
		network.hold(dataConnections | repliesOnly)
		var want []byte
		q.Write(other, filled(1, 8), 0)
		for _, n := range sizes {
			src := pattern(byte(seed), n)
			q.Write(p.r, src, int64(len(want)))
			want = append(want, src...)
		}
		q.Persist(p.r, 0, int64(len(want)))
		ready := q.Ready()
		// The kernel's own writeback cannot satisfy this, because the peer would be lost before it starts.
		assert.Eventually(t, "the owner has flushed, with no reply having arrived", func() bool {
			return bytes.HasPrefix(assert.Must(os.ReadFile(file))(t), want) && dirtyPages(t, file) == 0
		})
		wantPending(t, ready, "the replies were not held")
		network.hold(0)
		assert.OK(t, q.Wait(p.ctx))
	}
}

func TestPersistFollowsAWriteThatTakesAnotherWayToItsFile(t *testing.T) {
	needDisk(t)
	p := suite{}.connect(t, tcpFile)
	second := start(t, p.farOptions(0))
	second.do("Publish", RegionSpec{Name: "r", Memory: "existing", Path: p.file, Access: all})
	alias := dialRegion(t, p.node, second.addr, "r")
	q := p.queue()
	second.freeze()
	q.Write(alias, filled(1, 100), 0)
	q.Persist(p.r, 0, 100)
	q.Flush()
	assert.OK(t, p.r.Persist(p.ctx, 0, 100)) // If the queued Persist had been sent early, it would be complete after this one.
	second.thaw()
	assert.OK(t, q.Wait(p.ctx))
	assert.Equal(t, "pages not on the disk", dirtyPages(t, p.file), 0)
}

func TestPersistFollowsAReadIntoAMappingOfItsFile(t *testing.T) {
	needDisk(t)
	p := suite{}.connect(t, tcpFile)
	second := start(t, p.farOptions(0))
	second.publish("r", "alloc", 4096)
	source := dialRegion(t, p.node, second.addr, "r")
	q := p.queue()
	mapping := assert.Must(p.node.MapFile(p.file, all))(t)
	second.freeze()
	q.Read(source, mapping.Bytes()[:100], 0)
	q.Persist(p.r, 0, 100)
	q.Flush()
	assert.OK(t, p.r.Persist(p.ctx, 0, 100))
	second.thaw()
	assert.OK(t, q.Wait(p.ctx))
	assert.Equal(t, "pages not on the disk", dirtyPages(t, p.file), 0)
}

func TestAPersistThatWasSentEarlyIsSkippedOrCancelledInItsTurn(t *testing.T) {
	needDisk(t)
	suite{only: onFile}.run(t, func(t *testing.T, p *pair) {
		lease := p.grant(Range{Name: "r", N: 64})
		q := p.queue()
		p.owner.do("Close", "lease")
		ops := []yonder.Op{q.Write(lease, filled(1, 8), 0), q.Persist(p.r, 0, 8), q.Persist(p.r, 8, 8), q.Store(p.r, 8, 1)}
		failed := errorsByOp(q.Wait(p.ctx))
		for i, want := range []error{yonder.ErrRevoked, yonder.ErrSkipped, yonder.ErrSkipped, yonder.ErrSkipped} {
			wantError(t, failed[ops[i]], want)
		}
		wantError(t, lease.Persist(p.ctx, 0, 8), yonder.ErrRevoked)
		assert.Equal(t, "what followed", assert.Must(p.r.Load(p.ctx, 8))(t), 0)

		p.owner.freeze()
		write := q.Write(p.r, filled(2, 8), 0)
		persist := q.Persist(p.r, 0, 8)
		wantError(t, q.WaitFor(timeoutAfter(t, 20*time.Millisecond), write), context.DeadlineExceeded, yonder.ErrUncertain)
		wantError(t, errorsByOp(q.Wait(p.ctx))[persist], yonder.ErrSkipped)
		p.owner.thaw()
		q.Store(p.r, 0, 3)
		q.Persist(p.r, 0, 8)
		assert.OK(t, q.Wait(p.ctx))
		assert.Equal(t, "pages not on the disk", dirtyPages(t, p.file), 0)

		p.owner.freeze()
		first, second := q.Persist(p.r, 0, 8), q.Persist(p.r, 0, 8)
		failed = errorsByOp(q.Wait(timeoutAfter(t, 20*time.Millisecond)))
		wantError(t, failed[first], context.DeadlineExceeded)
		wantError(t, failed[second], yonder.ErrSkipped)
		p.owner.thaw()
		assert.OK(t, p.r.Persist(p.ctx, 0, 8))
	})
}

func TestEachOfManyCallersFindsItsOwnRangePersisted(t *testing.T) {
	needDisk(t)
	const callers, apart = 8, 2 * mib // The kernel may keep that much as one page.
	suite{size: (callers + 1) * apart, only: onFile}.run(t, func(t *testing.T, p *pair) {
		file := assert.Must(os.Open(p.file))(t)
		defer file.Close()
		cachestat(t, p.file) // This skips the test on an old kernel.
		lease := p.grant(Range{Name: "r", Off: apart, N: callers * apart})
		concurrently(callers, func(g int) {
			i := int64(g)
			for range orInLab(10, 2) {
				var stat unix.Cachestat_t
				err := errors.Join(lease.Write(p.ctx, filled(1, 100), i*apart+4090), lease.Persist(p.ctx, i*apart+4090, 100),
					unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{Off: uint64(i+1) * apart, Len: apart}, &stat, 0))
				if err != nil || stat.Dirty+stat.Writeback > 0 {
					t.Errorf("caller %d: %v, with %+v", i, err, stat)
				}
			}
		})
	})
}

func TestCreateFileMakesAllOfAFileOrNone(t *testing.T) {
	node := open(t, Options{}.config())
	dir := t.TempDir()
	path := filepath.Join(dir, "log")
	r := assert.Must(node.CreateFile(path, 3*mib+1, all))(t)
	info := assert.Must(os.Stat(path))(t)
	assert.Equal(t, "the sizes", [2]int64{r.Size(), info.Size()}, [2]int64{3*mib + 1, 3*mib + 1})
	assert.Equal(t, "its blocks are allocated", info.Sys().(*syscall.Stat_t).Blocks*512 > 3*mib, true)
	assert.OK(t, r.Remote().Write(t.Context(), []byte("kept"), 3*mib-3))

	wantError(t, errorOf(node.CreateFile(path, 10, all)), fs.ErrExist)
	sameBytes(t, "the file", assert.Must(os.ReadFile(path))(t), append(make([]byte, 3*mib-3), "kept"...))
	assert.OK(t, os.Symlink("target", dir+"/link"))
	wantError(t, errorOf(node.CreateFile(dir+"/link", 10, all)), fs.ErrExist)
	wantError(t, errorOf(node.CreateFile(dir+"/missing/log", 10, all)), fs.ErrNotExist)
	wantError(t, errorOf(node.CreateFile(dir+"/missing/", 10, all)), fs.ErrInvalid)
	wantError(t, errorOf(node.CreateFile(dir+"/negative", -1, all)), yonder.ErrBounds)
	wantError(t, errorOf(node.CreateFile(dir+"/huge", 1<<60, all)), yonder.ErrStorage, syscall.ENOSPC)
	assert.Equal(t, "an empty file's size", assert.Must(node.CreateFile(dir+"/empty", 0, all))(t).Size(), 0)
	assert.Equal(t, "the files", len(assert.Must(os.ReadDir(dir))(t)), 3)
	assert.ErrorSays(t, errorOf(node.MapFile("/dev/null", all)), "not a regular file, a block device or a DAX device")
}
