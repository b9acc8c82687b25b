package conformance

import (
	"bytes"
	"fmt"
	"io"
	"testing"
	"testing/iotest"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// sizes lie on both sides of every size at which an operation is handled differently.
var sizes = []int{0, 1, 7, 8, 9, 1024, 1025, 32<<10 - 1, 32 << 10, 64 << 10, 128<<10 + 3, 512 << 10, mib, mib + 1, 3*mib + 17}

func TestCompletedWriteIsAtTheOwner(t *testing.T) {
	suite{size: 4 * mib}.run(t, func(t *testing.T, p *pair) {
		for i, size := range sizes {
			off := int64(1 + i*5)
			src := pattern(byte(i), size)
			want := p.owner.peek(off-1, size+2)
			copy(want[1:], src)
			assert.OK(t, p.r.Write(p.ctx, src, off))
			sameBytes(t, fmt.Sprint("a write of ", size), p.owner.peek(off-1, size+2), want)
		}
	})
}

func TestReadReturnsWhatTheOwnerStored(t *testing.T) {
	suite{size: 4 * mib}.run(t, func(t *testing.T, p *pair) {
		stored := pattern(1, 4*mib)
		p.owner.poke(0, stored)
		for _, size := range sizes {
			off := 4*mib - size
			dst := make([]byte, size+1)
			assert.OK(t, p.r.Read(p.ctx, dst[:size], int64(off)))
			sameBytes(t, fmt.Sprint("a read of ", size), dst, append(bytes.Clone(stored[off:]), 0))
		}
	})
}

func TestQueueScattersAndGathers(t *testing.T) {
	suite{size: 8 * mib}.run(t, func(t *testing.T, p *pair) {
		q := p.queue()
		for i, piece := range []int{8, 100, 4096, 40000, mib} {
			n := min(orInLab(long.Choose(2, 8), 2)*mib/piece, 5000)
			src, dst := pattern(byte(i), n*piece), make([]byte, n*piece)
			for k := n - 1; k >= 0; k-- {
				q.Write(p.r, src[k*piece:][:piece], int64(k*piece))
			}
			assert.OK(t, q.Wait(p.ctx))
			sameBytes(t, "posted writes", p.owner.peek(0, len(src)), src)
			for k := range n {
				q.Read(p.r, dst[k*piece:][:piece], int64(k*piece))
			}
			assert.OK(t, q.Wait(p.ctx))
			sameBytes(t, "posted reads", dst, src)
		}
	})
}

func TestOneQueueServesManyPeersAndSizes(t *testing.T) {
	var pairs []*pair
	for _, route := range long.Choose([]route{shmAlloc, shmRegister, tcpAlloc}, hostRoutes[:6]) {
		pairs = append(pairs, suite{size: 2 * mib}.connect(t, route))
	}
	q := pairs[0].queue()
	src := pattern(1, 2*mib)
	for off, size := 0, 1; off+size <= len(src); off, size = off+size, size%1500+1 {
		for _, p := range pairs {
			q.Write(p.r, src[off:][:size], int64(off))
		}
	}
	assert.OK(t, q.Wait(testContext(t)))
	for _, p := range pairs {
		sameBytes(t, p.String(), p.owner.peek(0, 2*mib-1500), src[:2*mib-1500])
	}
}

func TestRegionToRegion(t *testing.T) {
	suite{size: 4 * mib}.run(t, func(t *testing.T, p *pair) {
		q := p.queue()
		local := assert.Must(p.node.Alloc(8*mib, 0))(t)
		for i, size := range sizes {
			copy(local.Bytes()[3:], pattern(byte(i), size))
			q.WriteRegion(p.r, 5, local, 3, int64(size))
			q.Fence()
			q.ReadRegion(p.r, 5, local, 4*mib, int64(size))
			assert.OK(t, q.Wait(p.ctx))
			sameBytes(t, "there and back", local.Bytes()[4*mib:][:size], pattern(byte(i), size))
		}
	})
}

func TestRemoteIsAReaderAtAndWriterAt(t *testing.T) {
	suite{only: onePerPath}.run(t, func(t *testing.T, p *pair) {
		content := pattern(1, 4096)
		const skipped = 3900 // The test reads byte by byte.
		assert.Equal(t, "bytes written", assert.Must(io.Copy(io.NewOffsetWriter(p.r, 0), bytes.NewReader(content)))(t), 4096)
		assert.OK(t, iotest.TestReader(io.NewSectionReader(p.r, skipped, p.r.Size()-skipped), content[skipped:]))
		for off, want := range map[int64]int{4090: 6, 4096: 0, 5000: 0} {
			n, err := p.r.ReadAt(make([]byte, 10), off)
			assert.Equal(t, "bytes at the end", n, want)
			assert.Equal(t, "the error at the end", err, io.EOF)
		}
		wantError(t, errorOf(p.r.ReadAt(make([]byte, 1), -1)), yonder.ErrBounds)
		wantError(t, errorOf(p.r.WriteAt(make([]byte, 10), 4090)), yonder.ErrBounds)
	})
}

func TestWaitForCoversEverythingUpToAnOp(t *testing.T) {
	suite{size: 4 * mib}.run(t, func(t *testing.T, p *pair) {
		stored, dst := pattern(1, 4*mib), make([]byte, 4*mib)
		p.owner.poke(0, stored)
		q := p.queue()
		assert.Equal(t, "the first Op", q.Read(p.r, dst[8:], 8), 1)
		assert.Equal(t, "the second Op", q.Read(p.r, dst[:8], 0), 2)
		bad := q.Read(p.r, make([]byte, 8), -1)
		assert.OK(t, q.WaitFor(p.ctx, 2))
		sameBytes(t, "both reads", dst, stored)
		wantError(t, errorsByOp(q.Wait(p.ctx))[bad], yonder.ErrBounds)
		assert.OK(t, q.Wait(p.ctx))
	})
}

func TestOwnRegionTakesTheSameOperations(t *testing.T) {
	for _, memory := range []string{"alloc", "register", "file", "grant"} {
		t.Run(memory, func(t *testing.T) {
			ctx := testContext(t)
			n := open(t, Options{}.config())
			region := assert.Must(makeRegion(n, RegionSpec{"r", memory, t.TempDir() + "/r", 4 * mib, all}))(t)
			r := region.Remote()
			for i, size := range sizes {
				src, dst := pattern(byte(i), size), make([]byte, size)
				assert.OK(t, r.Write(ctx, src, 9))
				assert.OK(t, r.Read(ctx, dst, 9))
				sameBytes(t, "the region", region.Bytes()[9:][:size], src)
				sameBytes(t, "the read", dst, src)
			}
			assert.OK(t, r.Store(ctx, 0, 5))
			assert.Equal(t, "FetchAdd", assert.Must(r.FetchAdd(ctx, 0, 2))(t), 5)
			assert.Equal(t, "the word", region.Bytes()[0], 7)
			wantError(t, r.Write(ctx, make([]byte, 8), 4*mib), yonder.ErrBounds)
			region.Close()
			wantError(t, r.Write(ctx, make([]byte, 8), 0), yonder.ErrRevoked)
		})
	}
}
