package conformance

import (
	"errors"
	"io/fs"
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestMistakesFailAloneAndNameTheirCause(t *testing.T) {
	suite{}.run(t, func(t *testing.T, p *pair) {
		q := p.queue()
		buf := make([]byte, 8)
		local := assert.Must(p.node.Alloc(8, 0))(t)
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
			assert.Equal(t, "failures", len(errorsByOp(err)), 3)
		}
		assert.ErrorSays(t, p.r.Read(p.ctx, make([]byte, 4096), 4096), `yonder: read "r" at `+p.peer.Addr()+": bytes 4096..8192 lie outside its 4096 bytes")
		wantError(t, errorOf(p.r.FetchAdd(p.ctx, 4, 1)), yonder.ErrMisaligned)
		wantError(t, errorOf(p.r.Swap(p.ctx, 4, 1)), yonder.ErrMisaligned)
		wantError(t, errorOf(p.r.Load(p.ctx, 4)), yonder.ErrMisaligned)
		assert.Equal(t, "the adds beside the mistakes", assert.Must(p.r.Load(p.ctx, 0))(t), 14)
	})
}

func TestRightsAreEnforced(t *testing.T) {
	suite{}.run(t, func(t *testing.T, p *pair) {
		for a := range all + 1 {
			r := p.publish(a.String(), 4096, a)
			assert.Equal(t, "the rights", r.Access(), a)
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
					assert.OK(t, c.err)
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
	assert.ErrorSays(t, err, "4968 more operations failed")
	assert.Equal(t, "failures spelled out", len(errorsByOp(err)), 33)
}

func TestNamesAndHandles(t *testing.T) {
	suite{only: onePerPath}.run(t, func(t *testing.T, p *pair) {
		var h yonder.Handle
		assert.OK(t, h.UnmarshalText(assert.Must(p.handle.MarshalText())(t)))
		assert.OK(t, assert.Must(p.peer.Attach(p.ctx, h))(t).Store(p.ctx, 0, 9))
		assert.Equal(t, "the word, by name", assert.Must(p.r.Load(p.ctx, 0))(t), 9)

		for _, name := range []string{"absent", "", "a\x1b[2J", "\xff", strings.Repeat("n", 1<<20)} {
			err := errorOf(p.peer.Lookup(p.ctx, name))
			wantError(t, err, yonder.ErrNotFound)
			if strings.Contains(err.Error(), "\x1b") || !utf8.ValidString(err.Error()) || len(err.Error()) > 1000 {
				t.Fatalf("the name is not made printable: %q", err)
			}
		}
		wantError(t, errorOf(p.peer.Attach(p.ctx, yonder.Handle{})), yonder.ErrNotFound)
		mine := assert.Must(p.node.Alloc(8, all))(t)
		assert.ErrorSays(t, errorOf(p.peer.Attach(p.ctx, mine.Handle())), "stale", "another node")

		other := assert.Must(p.node.Alloc(8, all))(t)
		assert.OK(t, mine.Publish("name"))
		wantError(t, other.Publish("name"), fs.ErrExist)
		mine.Close()
		assert.OK(t, other.Publish("name"))
	})
}

func TestHandleOfAnEarlierRunIsStale(t *testing.T) {
	p := suite{}.connect(t, shmAlloc)
	p.owner.kill()
	<-p.peer.Done()
	again := spawn(t, 0)
	assert.Eventually(t, "the port is free", func() bool {
		return errorOf(invokeAsync[string](again, "Open", Options{Listen: p.owner.addr})()) == nil
	})
	again.publish("r", "alloc", 4096)
	wantError(t, errorOf(assert.Must(p.node.Dial(p.ctx, p.owner.addr))(t).Attach(p.ctx, p.handle)), yonder.ErrRevoked, yonder.ErrNotFound)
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
		assert.OK(t, errors.Join(twin.Close(), twin.Close()))
		everythingFails(twin)
		assert.OK(t, p.r.Store(p.ctx, 8, 1))

		q := p.queue()
		assert.OK(t, errors.Join(q.Close(), q.Close()))
		q.Add(p.r, 0, 1)
		wantError(t, q.Wait(p.ctx), yonder.ErrClosed)

		region := assert.Must(p.node.Alloc(8, all))(t)
		assert.OK(t, errors.Join(region.Close(), region.Close()))
		wantError(t, region.Publish("x"), yonder.ErrClosed)
		wantError(t, errorOf(region.Grant(0, 8, all)), yonder.ErrClosed)
		assert.Equal(t, "Bytes is nil", region.Bytes() == nil, true)

		assert.OK(t, errors.Join(p.peer.Close(), p.peer.Close()))
		everythingFails(p.r)
		wantError(t, p.peer.Err(), yonder.ErrClosed)
		wantError(t, p.peer.Send(p.ctx, nil), yonder.ErrClosed)
		wantError(t, errorOf(p.peer.Lookup(p.ctx, "r")), yonder.ErrClosed)

		own := assert.Must(p.node.Alloc(8, all))(t).Remote()
		assert.OK(t, errors.Join(p.node.Close(), p.node.Close()))
		everythingFails(own)
		wantError(t, errorOf(p.node.Alloc(8, all)), yonder.ErrClosed)
		wantError(t, errorOf(p.node.Dial(p.ctx, p.owner.addr)), yonder.ErrClosed)
		wantError(t, errorOf(p.node.Receive(p.ctx)), yonder.ErrClosed)
		assert.Equal(t, "the word that none of them changed", p.owner.peek(0, 1)[0], 0)
	})
}
