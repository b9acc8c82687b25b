package conformance

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// withStagedLocals runs a test with a file, and with a GPU's memory, as the local region of a pair on tcp.
func withStagedLocals(t *testing.T, size int64, test func(*testing.T, *pair, *testRegion)) {
	run := func(t *testing.T, memory string) {
		p := suite{size: size, peerTimeout: hangLimit}.connect(t, tcpAlloc)
		test(t, p, p.local(memory, size))
	}
	t.Run("file", func(t *testing.T) {
		needDisk(t)
		run(t, "file")
	})
	t.Run("gpu", func(t *testing.T) {
		withGPU(t, func() { run(t, "gpu") })
	})
}

func TestACancelledStagedWriteLeavesTheLinkAndLandsBeforeTheNext(t *testing.T) {
	long.Only(t)
	const size = 40 * mib
	withStagedLocals(t, size, func(t *testing.T, p *pair, local *testRegion) {
		local.poke(0, filled(1, size))
		q := p.queue()
		p.owner.freeze()
		q.WriteRegion(p.r, 0, local.Region, 0, size)
		wantError(t, q.Wait(timeoutAfter(t, timeout/2)), context.DeadlineExceeded, yonder.ErrUncertain)
		for off := int64(0); off < size; off += mib {
			q.Write(p.r, []byte{2}, off)
		}
		q.Flush()
		time.Sleep(timeout / 4)
		p.owner.thaw()
		assert.OK(t, q.Wait(p.ctx))

		got := make([]byte, size)
		assert.OK(t, p.r.Read(p.ctx, got, 0))
		assert.Equal(t, "the later writes that stand", bytes.Count(got, []byte{2}), size/mib)
		if landed := bytes.Count(got, []byte{1}); landed > 16*mib {
			t.Fatalf("%d bytes of the cancelled write have landed", landed)
		}
	})
}

func TestPostsOfStagedTransfersToAFrozenOwnerLeaveTheDeadlineToTheWait(t *testing.T) {
	const posts, size = 5000, 64 << 10
	withStagedLocals(t, mib, func(t *testing.T, p *pair, local *testRegion) {
		q := p.queue()
		p.owner.freeze()
		for range posts {
			q.WriteRegion(p.r, 0, local.Region, 0, size)
		}
		failed := errorsByOp(q.Wait(timeoutAfter(t, timeout/20)))
		for _, err := range failed {
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Fatal(err)
			}
		}
		assert.Equal(t, "whether any post has failed", len(failed) > 0, true)
		p.owner.thaw()
		local.poke(0, pattern(1, mib))
		q.WriteRegion(p.r, 0, local.Region, 0, mib)
		assert.OK(t, q.Wait(p.ctx))
		sameBytes(t, "what was written afterwards", p.seen(q), pattern(1, mib))
	})
}

func TestStagedTransfersCanBeCancelledAtAnyMomentOnEveryPath(t *testing.T) {
	needDisk(t)
	const size = 8 * mib
	suite{size: size, only: onePerPath}.run(t, func(t *testing.T, p *pair) {
		local := p.local("file", 2*size)
		q := p.queue()
		got := make([]byte, size)
		local.poke(0, filled(0xff, size))
		for round := 0; round < 8; round += long.Choose(3, 1) {
			q.WriteRegion(p.r, 0, local.Region, 0, size)
			q.ReadRegion(p.r, 0, local.Region, size, size)
			err := q.Wait(timeoutAfter(t, 50*time.Microsecond<<round))
			if err != nil && !errors.Is(err, context.DeadlineExceeded) {
				t.Fatal(err)
			}
			want := filled(byte(round), size)
			local.poke(size, want)
			assert.OK(t, p.r.Write(p.ctx, want, 0))
			assert.OK(t, p.r.Read(p.ctx, got, 0))
			sameBytes(t, "the target of the cancelled write", got, want)
			sameBytes(t, "the target of the cancelled read", local.peek(size, size), want)
		}
	})
}
