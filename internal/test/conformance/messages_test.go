package conformance

import (
	"context"
	"fmt"
	"testing"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestMessagesArriveWholeAndInOrder(t *testing.T) {
	suite{only: onePerPath}.run(t, func(t *testing.T, p *pair) {
		// This is more than the window holds, so the sender has to wait for the receiver.
		q := p.queue()
		sizes := []int{mib, 0, mib, 1, mib, 1024, mib, 1025, mib, 40000, mib, 8}
		for i, size := range sizes {
			q.Send(p.peer, pattern(byte(i), size))
		}
		for i, size := range sizes {
			sameBytes(t, fmt.Sprint("message ", i), invoke[[]byte](p.owner, "Receive", Range{}), pattern(byte(i), size))
		}
		assert.OK(t, q.Wait(p.ctx))
		wantError(t, p.peer.Send(p.ctx, make([]byte, mib+1)), yonder.ErrTooLarge)
	})
}

func TestEachCallGetsItsOwnReply(t *testing.T) {
	suite{only: onePerPath}.run(t, func(t *testing.T, p *pair) {
		p.owner.do("Echo", None{})
		concurrently(32, func(i int) {
			for _, size := range []int{0, 10, 1 << (i % 21)} {
				msg := pattern(byte(i), size)
				if reply, err := p.peer.Call(p.ctx, msg); err != nil || string(reply) != string(msg) {
					t.Errorf("a call of %d bytes: %d came back, %v", size, len(reply), err)
				}
			}
		})
		assert.Equal(t, "the reply of a peer that then leaves", string(assert.Must(p.peer.Call(p.ctx, []byte("leave")))(t)), "leave")
	})
}

func TestUnreadMessagesNeverStallMemoryOperations(t *testing.T) {
	suite{size: mib}.run(t, func(t *testing.T, p *pair) {
		msg := make([]byte, mib)
		for range 3 {
			assert.OK(t, p.peer.Send(p.ctx, msg))
		}
		wantError(t, p.peer.Send(expiresSoon(t), msg), context.DeadlineExceeded)
		blocked := p.queue()
		blocked.Send(p.peer, msg)
		blocked.Flush()
		assert.OK(t, p.r.Write(p.ctx, msg, 0))
		assert.OK(t, p.r.Store(p.ctx, 0, 1))
		p.lookup("r")
		invoke[[]byte](p.owner, "Receive", Range{})
		assert.OK(t, blocked.Wait(p.ctx))
	})
}

func TestOnlyACallTakesAReplyAndOnlyOne(t *testing.T) {
	ctx := testContext(t)
	owner := open(t, Options{Listen: "127.0.0.1:0"}.config())
	peer := assert.Must(open(t, Options{}.config()).Dial(ctx, owner.Addr()))(t)
	assert.OK(t, peer.Send(ctx, nil))
	assert.ErrorSays(t, assert.Must(owner.Receive(ctx))(t).Reply(ctx, nil), "only a Call")

	wantError(t, errorOf(peer.Call(expiresSoon(t), nil)), context.DeadlineExceeded, yonder.ErrUncertain)
	call := assert.Must(owner.Receive(ctx))(t)
	wantError(t, call.Reply(ctx, make([]byte, mib+1)), yonder.ErrTooLarge)
	assert.OK(t, call.Reply(ctx, nil))
	assert.ErrorSays(t, call.Reply(ctx, nil), "already")
}
