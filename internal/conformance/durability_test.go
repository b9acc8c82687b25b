package conformance

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
)

// unwritten returns how many pages of a file a power cut would lose.
func unwritten(t *testing.T, path string) uint64 {
	f := must(os.Open(path))(t)
	defer f.Close()
	var stat unix.Cachestat_t
	if err := unix.Cachestat(uint(f.Fd()), &unix.CachestatRange{}, &stat, 0); err != nil {
		t.Skipf("this kernel cannot count dirty pages: %v", err)
	}
	return stat.Dirty + stat.Writeback
}

func TestPersistWritesTheRangeToTheDisk(t *testing.T) {
	var fs unix.Statfs_t
	if ok(t, unix.Statfs(t.TempDir(), &fs)); fs.Type == unix.TMPFS_MAGIC {
		t.Skip("$TMPDIR is not on a disk")
	}
	suite{size: 4 * mib, only: onFile}.run(t, func(t *testing.T, p *pair) {
		q, src := p.queue(), pattern(1, 3*mib)
		for _, writeAndPersist := range []func() error{
			func() error { ok(t, p.r.Write(p.ctx, src, 100)); return p.r.Persist(p.ctx, 100, 3*mib) },
			func() error { q.Write(p.r, src, 100); q.Persist(p.r, 100, 3*mib); return q.Wait(p.ctx) },
		} {
			ok(t, writeAndPersist())
			equal(t, "pages not on the disk", unwritten(t, p.file), 0)
			sameBytes(t, "the file", must(os.ReadFile(p.file))(t)[100:][:3*mib], src)
		}
		is(t, p.r.Persist(p.ctx, 1, 4*mib), yonder.ErrBounds)
		q.Add(p.r, -8, 1)
		persist := q.Persist(p.r, 0, 8)
		is(t, failures(q.Wait(p.ctx))[persist], yonder.ErrSkipped)
		is(t, p.make("read-only", 4096, yonder.Read).Persist(p.ctx, 0, 8), yonder.ErrAccess)
	})
}

func TestVolatileMemoryIsNotDurable(t *testing.T) {
	suite{only: func(r route) bool { return !onFile(r) }}.run(t, func(t *testing.T, p *pair) {
		is(t, p.r.Persist(p.ctx, 0, 8), yonder.ErrNotDurable)
	})
}
