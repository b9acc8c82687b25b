package conformance

import (
	"errors"
	"io/fs"
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/yonder-rdma/yonder"
)

func TestMistakesFailAloneAndNameTheirCause(t *testing.T) {
	suite{}.run(t, func(t *testing.T, p *pair) {
		q := p.queue()
		buf := make([]byte, 8)
		local := must(p.node.Alloc(8, 0))(t)
		for _, off := range []int64{-8, 4089, 4096, 1 << 32, math.MaxInt64, math.MaxInt64 - 7, math.MinInt64} {
			wantError(t, p.r.Read(p.ctx, buf, off), yonder.ErrBounds)
			wantError(t, p.r.Write(p.ctx, buf, off), yonder.ErrBounds)
			wantError(t, errorOf(p.r.FetchAdd(p.ctx, off, 1)), yonder.ErrBounds)
			wantError(t, errorOf(p.r.Load(p.ctx, off)), yonder.ErrBounds)
			q.Add(p.r, 0, 1)
			q.Add(p.r, off, 1)
			q.Add(p.r, 0, 1)
			q.ReadRegion(p.r, 0, local, off, 8)
			q.WriteRegion(p.r, 8, local, 0, off)
			err := q.Wait(p.ctx)
			wantError(t, err, yonder.ErrBounds)
			equal(t, "failures", len(errorsByOp(err)), 3)
		}
		wantMessage(t, p.r.Read(p.ctx, make([]byte, 4096), 4096), `yonder: read "r" at `+p.peer.Addr()+": bytes 4096..8192 lie outside its 4096 bytes")
		wantError(t, errorOf(p.r.FetchAdd(p.ctx, 4, 1)), yonder.ErrMisaligned)
		wantError(t, errorOf(p.r.Swap(p.ctx, 4, 1)), yonder.ErrMisaligned)
		wantError(t, errorOf(p.r.Load(p.ctx, 4)), yonder.ErrMisaligned)
		equal(t, "the adds beside the mistakes", must(p.r.Load(p.ctx, 0))(t), 14)
	})
}

func TestRightsAreEnforced(t *testing.T) {
	suite{}.run(t, func(t *testing.T, p *pair) {
		for a := range all + 1 {
			r := p.publish(a.String(), 4096, a)
			equal(t, "the rights", r.Access(), a)
			for _, c := range []struct {
				needs yonder.Access
				err   error
			}{
				{yonder.Read, r.Read(p.ctx, make([]byte, 8), 0)},
				{yonder.Read, errorOf(r.Load(p.ctx, 0))},
				{yonder.Write, r.Write(p.ctx, make([]byte, 8), 0)},
				{yonder.Atomic, errorOf(r.FetchAdd(p.ctx, 0, 1))},
				{yonder.Atomic, r.Store(p.ctx, 0, 1)},
			} {
				if a&c.needs != 0 {
					ok(t, c.err)
				} else {
					wantError(t, c.err, yonder.ErrAccess)
				}
			}
		}
	})
}

func TestAWaitFindsEveryKindAmongManyFailures(t *testing.T) {
	p := suite{}.connect(t, shmAlloc)
	q := p.queue()
	for range 5000 {
		q.Add(p.r, -8, 1)
	}
	q.Add(p.r, 4, 1)
	err := q.Wait(p.ctx)
	wantError(t, err, yonder.ErrBounds, yonder.ErrMisaligned)
	wantMessage(t, err, "4968 more operations failed")
	equal(t, "failures spelled out", len(errorsByOp(err)), 33)
}

func TestNamesAndHandles(t *testing.T) {
	suite{only: onePerPath}.run(t, func(t *testing.T, p *pair) {
		var h yonder.Handle
		ok(t, h.UnmarshalText(must(p.handle.MarshalText())(t)))
		ok(t, must(p.peer.Attach(p.ctx, h))(t).Store(p.ctx, 0, 9))
		equal(t, "the word, by name", must(p.r.Load(p.ctx, 0))(t), 9)

		for _, name := range []string{"absent", "", "a\x1b[2J", "\xff", strings.Repeat("n", 1<<20)} {
			err := errorOf(p.peer.Lookup(p.ctx, name))
			wantError(t, err, yonder.ErrNotFound)
			if strings.Contains(err.Error(), "\x1b") || !utf8.ValidString(err.Error()) || len(err.Error()) > 1000 {
				t.Fatalf("the name is not made printable: %q", err)
			}
		}
		wantError(t, errorOf(p.peer.Attach(p.ctx, yonder.Handle{})), yonder.ErrNotFound)
		mine := must(p.node.Alloc(8, all))(t)
		wantMessage(t, errorOf(p.peer.Attach(p.ctx, mine.Handle())), "stale", "another node")

		other := must(p.node.Alloc(8, all))(t)
		ok(t, mine.Publish("name"))
		wantError(t, other.Publish("name"), fs.ErrExist)
		mine.Close()
		ok(t, other.Publish("name"))
	})
}

func TestHandleOfAnEarlierRunIsStale(t *testing.T) {
	p := suite{}.connect(t, shmAlloc)
	p.owner.kill()
	<-p.peer.Done()
	again := spawn(t, 0)
	eventually(t, "the port is free", func() bool {
		return errorOf(invokeAsync[string](again, "Open", Options{Listen: p.owner.addr})()) == nil
	})
	again.publish("r", "alloc", 4096)
	wantError(t, errorOf(must(p.node.Dial(p.ctx, p.owner.addr))(t).Attach(p.ctx, p.handle)), yonder.ErrRevoked, yonder.ErrNotFound)
}

func TestUseAfterClose(t *testing.T) {
	suite{}.run(t, func(t *testing.T, p *pair) {
		everythingFails := func(r *yonder.Remote) {
			t.Helper()
			q := p.queue()
			q.Add(r, 0, 1)
			for _, err := range []error{
				r.Read(p.ctx, make([]byte, 8), 0), r.Write(p.ctx, make([]byte, 8), 0), errorOf(r.FetchAdd(p.ctx, 0, 1)), q.Wait(p.ctx),
			} {
				wantError(t, err, yonder.ErrClosed)
			}
		}
		twin := p.lookup("r")
		ok(t, errors.Join(twin.Close(), twin.Close()))
		everythingFails(twin)
		ok(t, p.r.Store(p.ctx, 8, 1))

		q := p.queue()
		ok(t, errors.Join(q.Close(), q.Close()))
		q.Add(p.r, 0, 1)
		wantError(t, q.Wait(p.ctx), yonder.ErrClosed)

		region := must(p.node.Alloc(8, all))(t)
		ok(t, errors.Join(region.Close(), region.Close()))
		wantError(t, region.Publish("x"), yonder.ErrClosed)
		wantError(t, errorOf(region.Grant(0, 8, all)), yonder.ErrClosed)
		equal(t, "Bytes is nil", region.Bytes() == nil, true)

		ok(t, errors.Join(p.peer.Close(), p.peer.Close()))
		everythingFails(p.r)
		wantError(t, p.peer.Err(), yonder.ErrClosed)
		wantError(t, p.peer.Send(p.ctx, nil), yonder.ErrClosed)
		wantError(t, errorOf(p.peer.Lookup(p.ctx, "r")), yonder.ErrClosed)

		own := must(p.node.Alloc(8, all))(t).Remote()
		ok(t, errors.Join(p.node.Close(), p.node.Close()))
		everythingFails(own)
		wantError(t, errorOf(p.node.Alloc(8, all)), yonder.ErrClosed)
		wantError(t, errorOf(p.node.Dial(p.ctx, p.owner.addr)), yonder.ErrClosed)
		wantError(t, errorOf(p.node.Receive(p.ctx)), yonder.ErrClosed)
		equal(t, "the word that none of them changed", p.owner.peek(0, 1)[0], 0)
	})
}
