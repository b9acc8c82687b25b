package conformance

import (
	"bytes"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func onVerbsOrFabric(r route) bool {
	return (r.transport == "verbs" || r.transport == "fabric") && onePerPath(r)
}

// backlog is a number of writes of 1 MiB that takes many seconds.
var backlog = orInLab(20000, 2000)

// whileFrozen keeps the owner from counting as lost while a loaded machine posts the backlog.
const whileFrozen = time.Minute

// postBacklog starts each write a byte after the last, so that the region shows how far they have come.
func (p *pair) postBacklog(write func(off int64) yonder.Op) (ops []yonder.Op) {
	for i := range backlog {
		ops = append(ops, write(int64(i)))
	}
	return ops
}

// backlogApplied returns the number of the furthest write whose last byte has landed, from 1.
func (p *pair) backlogApplied() int {
	assert.OK(p.t, p.r.Read(p.ctx, make([]byte, 8), 0)) // It follows whatever was cancelled.
	return bytes.LastIndexByte(p.owner.peek(mib-1, backlog), 1) + 1
}

func TestAShortTransferOvertakesAnotherQueuesBacklog(t *testing.T) {
	suite{size: 3 * mib, peerTimeout: whileFrozen, only: onVerbsOrFabric}.run(t, func(t *testing.T, p *pair) {
		q, src := p.queue(), filled(1, mib)
		p.owner.freeze()
		p.postBacklog(func(off int64) yonder.Op { return q.Write(p.r, src, off) })
		q.Flush()
		p.owner.thaw()
		short, got := pattern(1, 256<<10), make([]byte, 256<<10)
		assert.OK(t, p.r.Write(p.ctx, short, 2*mib))
		assert.OK(t, p.r.Read(p.ctx, got, 2*mib))
		sameBytes(t, "the short read", got, short)
		if n := p.backlogApplied(); n > backlog/2 {
			t.Fatalf("it came after %d of the other queue's %d writes", n, backlog)
		}
	})
}

func TestALargeReadOvertakesAFloodOfSmallOnes(t *testing.T) {
	native := func(r route) bool { return onVerbsOrFabric(r) && r.rung == yonder.Native }
	suite{size: mib, peerTimeout: whileFrozen, only: native}.run(t, func(t *testing.T, p *pair) {
		p.owner.poke(0, filled(1, mib))
		q, dst := p.queue(), make([]byte, orInLab(8*600000, 8*100000))
		p.owner.freeze()
		for at := 0; at < len(dst); at += 8 {
			q.Read(p.r, dst[at:][:8], 0)
		}
		q.Flush()
		p.owner.thaw()
		assert.OK(t, p.r.Read(p.ctx, make([]byte, 64<<10), 0))
		_ = q.Close() // It fails the reads that are left.
		if n := bytes.Count(dst, []byte{1}); n > len(dst)*3/4 {
			t.Fatalf("it came after %d of the other queue's %d reads", n/8, len(dst)/8)
		}
	})
}

// The link is moving, so there is room for more each time that a cancellation has waited for a buffer.
func TestACancelledBacklogIsNeverPosted(t *testing.T) {
	for _, closed := range []string{"queue", "source"} {
		t.Run(closed, func(t *testing.T) {
			suite{size: 2 * mib, peerTimeout: whileFrozen, only: onVerbsOrFabric}.run(t, func(t *testing.T, p *pair) {
				q, src := p.queue(), assert.Must(p.node.Register(filled(1, mib), 0))(t)
				p.owner.freeze()
				ops := p.postBacklog(func(off int64) yonder.Op { return q.WriteRegion(p.r, off, src, 0, mib) })
				p.owner.thaw()
				assert.OK(t, q.WaitFor(p.ctx, ops[2]))
				if closed == "source" {
					assert.OK(t, src.Close())
				}
				failed := errorsByOp(q.Close())
				n := p.backlogApplied()
				if n > backlog/2 {
					t.Fatalf("%d of %d writes have landed", n, backlog)
				}
				if err := failed[ops[n-1]]; err != nil {
					wantError(t, err, yonder.ErrClosed, yonder.ErrUncertain)
				}
			})
		})
	}
}
