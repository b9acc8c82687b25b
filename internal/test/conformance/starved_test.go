package conformance

import (
	"errors"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/sys/dl"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// starve has the owner's program keep its only processor, with no preemption, until the returned function is called.
func starve(t *testing.T, p *pair) (release func()) {
	if raceEnabled() {
		t.Skip("under the race detector nothing runs without a processor")
	}
	p.owner.publish("hog", "alloc", 8)
	flag := must(must(open(t, Options{}.config()).Dial(p.ctx, p.owner.addr))(t).Lookup(p.ctx, "hog"))(t)
	equal(t, "the way to the flag", flag.Path().Rung(all), yonder.Direct)
	time.Sleep(100 * time.Millisecond) // The engine has to be asleep.
	done := invokeAsync[None](p.owner, "SpinOnWord", None{})
	eventually(t, "the owner computes", func() bool { return must(flag.Load(p.ctx, 0))(t) == 1 })
	return func() {
		equal(t, "it still computed", must(flag.Swap(p.ctx, 0, 2))(t), 1)
		must(done())(t)
	}
}

// inClearAndEncrypted runs a test on the route to memory of that kind, in both ways.
func inClearAndEncrypted(t *testing.T, memory string, test func(*testing.T, *pair)) {
	for _, encrypt := range []bool{false, true} {
		r := route{transport: "tcp", memory: memory, encrypt: encrypt}
		if encrypt && !dl.Possible {
			continue // A static build leaves those to the engine.
		}
		t.Run(r.String(), func(t *testing.T) {
			parallelIfQuick(t)
			test(t, unpreemptible(t, r))
		})
	}
}

func unpreemptible(t *testing.T, r route) *pair {
	// With Plaintext, a clear route stays clear through a proxy.
	owner := start(t, Options{PeerTimeout: hangLimit, Plaintext: true}, "GODEBUG=asyncpreemptoff=1", "GOMAXPROCS=1", "GOGC=off")
	options := r.options(hangLimit)
	options.Plaintext = !r.encrypt
	p := &pair{route: r, t: t, ctx: testContext(t), owner: owner, node: open(t, options.config())}
	p.peer = must(p.node.Dial(p.ctx, p.owner.addr))(t)
	p.r = p.publish("r", mib, all)
	equal(t, "Path.Encrypted", p.r.Path().Encrypted, r.encrypt)
	return p
}

func TestOwnerWithNoFreeProcessorServesSmallOperations(t *testing.T) {
	for _, memory := range long.Choose([]string{"alloc"}, []string{"alloc", "grant", "register"}) {
		inClearAndEncrypted(t, memory, func(t *testing.T, p *pair) {
			release, ctx := starve(t, p), timeoutAfter(t, 5*time.Second)
			q, src, dst := p.queue(), pattern(1, 20000), make([]byte, 20000)
			ok(t, errors.Join(p.r.Write(ctx, src, 100), p.r.Read(ctx, dst, 100)))
			sameBytes(t, "what was read", dst, src)
			for range 1000 {
				q.Add(p.r, 0, 1)
			}
			ok(t, q.Wait(ctx))
			equal(t, "CompareAndSwap", must(p.r.CompareAndSwap(ctx, 0, 1000, 7))(t), 1000)
			release()
			equal(t, "the word, from the engine", must(p.r.Load(p.ctx, 0))(t), 7)
		})
	}
}

func TestOwnerWithNoFreeProcessorLeavesAClosedRegionAlone(t *testing.T) {
	long.Only(t)
	inClearAndEncrypted(t, "register", func(t *testing.T, p *pair) {
		p.owner.do("Close", "r")
		release, q := starve(t, p), p.queue()
		q.Store(p.r, 0, 1)
		q.Flush()
		time.Sleep(100 * time.Millisecond)
		release()
		wantError(t, q.Wait(p.ctx), yonder.ErrRevoked)
		equal(t, "the memory", p.owner.peek(0, 1)[0], 0)
	})
}

func TestRepliesThatAStarvedOwnerCouldNotSendAreNotLost(t *testing.T) {
	long.Only(t)
	const size, reads = 20000, 1000
	inClearAndEncrypted(t, "alloc", func(t *testing.T, p *pair) {
		src, dst := pattern(1, size+reads), make([]byte, size*reads)
		p.owner.poke(0, src)
		network, q := p.redialViaProxy(), p.queue()
		release := starve(t, p)
		network.hold(dataConnections | repliesOnly)
		for i := range reads {
			q.Read(p.r, dst[i*size:][:size], int64(i))
			q.Flush()
		}
		time.Sleep(300 * time.Millisecond)
		release()
		network.hold(0)
		ok(t, q.Wait(p.ctx))
		for i := range reads {
			sameBytes(t, "a read", dst[i*size:][:size], src[i:][:size])
		}
	})
}
