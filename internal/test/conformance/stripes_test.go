package conformance

import (
	"testing"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestLargeTransfersAreSpreadOverTheStripes(t *testing.T) {
	const size = 16*mib + 12345
	p := suite{size: size}.connect(t, tcpStriped)
	network := p.redialViaProxy()
	assert.Equal(t, "stripes before there is need", p.r.Path().Stripes, 1)
	p.openStripes()
	q := p.queue()
	src, dst := pattern(1, size), make([]byte, size)
	for name, move := range map[string]func(){
		"one large write": func() { q.Write(p.r, src, 0) },
		"one large read":  func() { q.Read(p.r, dst, 0) },
		"many reads": func() {
			p.owner.freeze() // Otherwise the first lane might keep up.
			defer p.owner.thaw()
			for off := 0; off+mib <= size; off += mib {
				q.Read(p.r, dst[off:][:mib], int64(off))
			}
		},
	} {
		before := network.carried()
		move()
		assert.OK(t, q.Wait(p.ctx))
		busy := 0
		for i, bytes := range network.carried() {
			if bytes-before[i] >= 3*mib {
				busy++
			}
		}
		assert.Equal(t, "connections that carried a share of "+name, busy, 4)
	}
	assert.OK(t, p.r.Read(p.ctx, dst, 0))
	sameBytes(t, "what was read", dst, src)
}

func TestEitherEndCanAskForStripesAndTheLowerNumberCounts(t *testing.T) {
	owner := start(t, Options{Transports: []string{"tcp"}, Stripes: 3})
	ctx := testContext(t)
	n := open(t, Options{Stripes: 16}.config())
	owner.publish("r", "alloc", 8)
	assert.Must(makeRegion(n, RegionSpec{Name: "back", Memory: "alloc", Size: 16 * mib, Access: all}))(t)
	peer := assert.Must(n.Dial(ctx, owner.addr))(t)
	r := assert.Must(peer.Lookup(ctx, "r"))(t)
	flooded := invokeAsync[None](owner, "Flood", 2)
	assert.OK(t, peer.Send(ctx, nil))
	assert.Must(flooded())(t)
	assert.Eventually(t, "the path has three stripes", func() bool { return r.Path().Stripes == 3 })
}

func TestStripesThatCannotBeOpenedAreARefusal(t *testing.T) {
	p := suite{size: 2 * mib}.connect(t, tcpStriped)
	p.redialViaProxy().listener.Close()
	checkTransfers(t, p.r)
	assert.Eventually(t, "the path has a refusal after those of shm and verbs", func() bool { return len(p.r.Path().Refusals) == 3 })
	assert.Equal(t, "what was refused", wantRefusal(t, p.r.Path(), "data-connection-refused").Path, "striping")
	assert.Equal(t, "stripes", p.r.Path().Stripes, 1)
	checkTransfers(t, p.r)
}

func TestAStripeThatIsCutOffLosesThePeer(t *testing.T) {
	parallelIfQuick(t)
	p := suite{size: 8 * mib, peerTimeout: timeout}.connect(t, tcpStriped)
	network := p.redialViaProxy()
	p.openStripes()
	network.hold(stripeConnections)
	wantError(t, p.r.Write(afterPeerTimeout(t), make([]byte, 8*mib), 0), yonder.ErrPeerLost, yonder.ErrUncertain)
}

func TestAWholeWindowIsInFlightBeforeAnyReply(t *testing.T) {
	p := suite{size: mib}.connect(t, tcpStriped)
	network := p.redialViaProxy()
	q := p.queue()
	network.hold(dataConnections | repliesOnly)
	for range 4096 {
		q.Add(p.r, 0, 1<<8)
	}
	for i := range int64(255) {
		q.Write(p.r, filled(1, 4096), 4096*(i+1))
	}
	assert.Eventually(t, "all of it is at the owner", func() bool { return p.owner.peek(2, 1)[0] == 4096>>8 && p.owner.peek(mib-1, 1)[0] == 1 })
	network.hold(0)
	assert.OK(t, q.Wait(p.ctx))
}
