package conformance

import (
	"bytes"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// A frozen owner leaves a transfer that is larger than all buffers stuck in the middle.
var stuck = orInLab[int64](long.Choose[int64](32*mib, 48*mib), 6*mib)

func expiresSoon(t *testing.T) context.Context { return timeoutAfter(t, 50*time.Millisecond) }

func TestCancelledWriteLetsGoOfItsSource(t *testing.T) {
	suite{size: stuck, only: needsOwnerCPU}.run(t, func(t *testing.T, p *pair) {
		src := filled(1, int(stuck))
		p.owner.freeze()
		wantError(t, p.r.Write(expiresSoon(t), src, 0), context.DeadlineExceeded, yonder.ErrUncertain)
		copy(src, filled(0xEE, int(stuck)))
		p.owner.thaw()
		ok(t, p.r.Read(p.ctx, src, 0))
		// Over fabric it waits for the owner to fetch it.
		if bytes.IndexByte(src, 1) < 0 && p.transport != "fabric" || bytes.IndexByte(src, 0) < 0 {
			t.Fatal("the write was not stopped in the middle")
		}
		equal(t, "the first byte sent after the call had returned", bytes.IndexByte(src, 0xEE), -1)
	})
}

func TestCancelledReadLetsGoOfItsDestination(t *testing.T) {
	suite{size: 8 * mib, only: needsOwnerCPU}.run(t, func(t *testing.T, p *pair) {
		p.owner.poke(0, filled(1, 8*mib))
		q, dst, old := p.queue(), make([]byte, 8*mib), uint64(0)
		p.owner.freeze()
		wantError(t, p.r.Read(expiresSoon(t), dst[mib:], 0), context.DeadlineExceeded)
		for i := range 100 {
			q.Read(p.r, dst[i*8:][:8], 0)
			q.Read(p.r, dst[(i+1)*4096:][:4096], 0)
		}
		q.Load(p.r, 0, &old)
		wantError(t, q.Wait(expiresSoon(t)), context.DeadlineExceeded)
		p.owner.thaw()
		// These follow them on both lanes.
		ok(t, p.r.Read(p.ctx, make([]byte, mib), 0))
		ok(t, p.r.Read(p.ctx, make([]byte, 8), 0))
		sameBytes(t, "the destination", dst, make([]byte, 8*mib))
		equal(t, "the result", old, 0)
	})
}

func TestCancellationFailsNobodyElse(t *testing.T) {
	suite{size: stuck + 2*mib, only: needsOwnerCPU}.run(t, func(t *testing.T, p *pair) {
		before, after, src := p.queue(), p.queue(), pattern(1, 2*mib)
		p.owner.freeze()
		before.Write(p.r, src[:mib], stuck)
		before.Flush()
		if err := p.r.Write(expiresSoon(t), make([]byte, stuck), 0); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		after.Write(p.r, src[mib:], stuck+mib)
		p.owner.thaw()
		ok(t, errors.Join(before.Wait(p.ctx), after.Wait(p.ctx)))
		sameBytes(t, "the others' writes", p.owner.peek(stuck, 2*mib), src)
	})
}

func TestCancellingWaitForSparesLaterPosts(t *testing.T) {
	suite{size: mib, only: needsOwnerCPU}.run(t, func(t *testing.T, p *pair) {
		stored := pattern(1, mib)
		p.owner.poke(0, stored)
		for _, piece := range []int{8, 4096} {
			q, dst := p.queue(), make([]byte, 20*piece)
			p.owner.freeze()
			for i := range 20 {
				q.Read(p.r, dst[i*piece:][:piece], int64(i*piece))
			}
			equal(t, "posts cancelled", len(errorsByOp(q.WaitFor(expiresSoon(t), 12))), 12)
			p.owner.thaw()
			ok(t, q.Wait(p.ctx))
			sameBytes(t, "the destination", dst, append(make([]byte, 12*piece), stored[12*piece:20*piece]...))
		}
	})
}

func TestClosingAQueueOrALocalRegionEndsItsTransfers(t *testing.T) {
	suite{size: stuck, only: needsOwnerCPU}.run(t, func(t *testing.T, p *pair) {
		p.owner.poke(0, filled(1, mib))
		mine := make([]byte, 2*mib)
		local, mapped := must(p.node.Register(mine[:mib], 0))(t), must(p.node.Alloc(stuck, 0))(t)
		q, closing := p.queue(), p.queue()
		p.owner.freeze()
		read := q.ReadRegion(p.r, 0, local, 0, mib)
		closing.Read(p.r, mine[mib:], 0)
		write := q.WriteRegion(p.r, mib, mapped, 0, stuck-mib)
		ok(t, errors.Join(local.Close(), mapped.Close()))
		wantError(t, closing.Close(), yonder.ErrClosed)
		failed := errorsByOp(q.Wait(p.ctx))
		wantError(t, failed[read], yonder.ErrClosed)
		wantError(t, failed[write], yonder.ErrClosed, yonder.ErrUncertain)
		p.owner.thaw()
		ok(t, p.r.Read(p.ctx, make([]byte, mib), 0))
		sameBytes(t, "the destinations", mine, make([]byte, 2*mib))
	})
}

func TestAnEndedContextSendsNothing(t *testing.T) {
	suite{only: needsOwnerCPU}.run(t, func(t *testing.T, p *pair) {
		wantError(t, errorOf(p.r.FetchAdd(timeoutAfter(t, 0), 0, 1)), context.DeadlineExceeded)
		equal(t, "the word", must(p.r.Load(p.ctx, 0))(t), 0)
	})
}
