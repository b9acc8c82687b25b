package conformance

import (
	"context"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// The later write takes the other lane, or no lane at all, and would overtake.
func TestCancelledWriteIsNeverAppliedAfterALaterOne(t *testing.T) {
	suite{size: 2 * mib, only: needsOwnerCPU}.run(t, func(t *testing.T, p *pair) {
		for i := range long.Choose[byte](1, 5) {
			p.owner.freeze()
			wantError(t, p.r.Write(expiresSoon(t), filled(0xAA, mib), 0), context.DeadlineExceeded, yonder.ErrUncertain)
			q := p.queue()
			q.Write(p.r, filled(i, mib)[:1000], 200<<10)
			q.Flush()
			p.owner.thaw()
			ok(t, q.Wait(p.ctx))
			ok(t, p.r.Read(p.ctx, make([]byte, mib), 0))
			sameBytes(t, "the later write", p.owner.peek(200<<10, 1000), filled(i, 1000))
		}
	})
}

// A proxy keeps the bytes of a write while its session is lost, and delivers them afterwards.
func TestWriteOfALostSessionIsNeverAppliedAfterALaterOne(t *testing.T) {
	parallelIfQuick(t)
	for name, alreadyThere := range map[string]bool{"after a redial": false, "on a session that was already there": true} {
		t.Run(name, func(t *testing.T) {
			parallelIfQuick(t)
			ctx, owner := testContext(t), start(t, Options{PeerTimeout: hangLimit})
			owner.publish("r", "alloc", 4096)
			n := open(t, Options{Transports: []string{"tcp"}, PeerTimeout: timeout}.config())
			lookup := func(addr string) *yonder.Remote { return must(must(n.Dial(ctx, addr))(t).Lookup(ctx, "r"))(t) }
			network := startProxy(t, "tcp", owner.addr)
			old, fresh := lookup(network.addr()), (*yonder.Remote)(nil)
			if alreadyThere {
				fresh = lookup(owner.addr)
			}
			network.hold(everyConnection)
			wantError(t, old.Write(ctx, []byte("late"), 0), yonder.ErrPeerLost, yonder.ErrUncertain)
			if fresh == nil {
				fresh = lookup(owner.addr)
			}
			ok(t, fresh.Write(ctx, []byte("next"), 0))
			network.hold(controlConnection) // Its end would overtake the write.
			time.Sleep(200 * time.Millisecond)
			equal(t, "the region", string(owner.peek(0, 4)), "next")
		})
	}
}

func TestDirectStoreWaitsForACancelledWrite(t *testing.T) {
	p := suite{}.connect(t, shmAlloc)
	p.owner.publish("registered", "register", 4096)
	engine := must(p.peer.Lookup(p.ctx, "registered"))(t)
	p.owner.freeze()
	ok(t, p.r.Store(p.ctx, 0, 1))
	wantError(t, engine.Store(expiresSoon(t), 0, 1), context.DeadlineExceeded, yonder.ErrUncertain)
	wantError(t, p.r.Store(expiresSoon(t), 0, 2), context.DeadlineExceeded)
	p.owner.thaw()
	equal(t, "the word", must(p.r.Swap(p.ctx, 0, 3))(t), 1)
}
