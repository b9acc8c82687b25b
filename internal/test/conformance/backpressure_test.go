package conformance

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"testing"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

// fillInbox leaves 255 messages of 1 MiB unread at addr, from senders that have left, so that no further one fits.
func fillInbox(t *testing.T, n *yonder.Node, addr string) {
	ctx := testContext(t)
	msg := make([]byte, mib)
	for range 255 / 3 {
		peer := assert.Must(n.Dial(ctx, addr))(t)
		for range 3 {
			assert.OK(t, peer.Send(ctx, msg))
		}
		peer.Close()
	}
}

// fullReceiver returns a node whose inbox is full, and a second node. Their timeouts are too long to end a wait.
func fullReceiver(t *testing.T) (receiver, sender *yonder.Node) {
	options := Options{Listen: "127.0.0.1:0", Transports: []string{"tcp"}, PeerTimeout: 10 * hangLimit}
	receiver, sender = open(t, options.config()), open(t, options.config())
	fillInbox(t, sender, receiver.Addr())
	return receiver, sender
}

func TestSendersToAFullNodeWaitAndKeepTheirOrder(t *testing.T) {
	peers, each := long.Choose(5, 20), long.Choose(6, 24)
	receiver, sender := fullReceiver(t)
	ctx := testContext(t)
	message := func(peer, i int) []byte {
		return append([]byte{1, byte(peer)}, filled(byte(i), []int{mib - 2, 1, 40000}[(peer+i)%3])...)
	}
	var sending sync.WaitGroup
	defer sending.Wait()
	for id := range peers {
		peer := assert.Must(sender.Dial(ctx, receiver.Addr()))(t)
		q := sender.NewQueue()
		for i := range each {
			q.Send(peer, message(id, i))
		}
		q.Flush()
		sending.Go(func() {
			if err := errors.Join(q.Wait(ctx), q.Close()); err != nil {
				t.Error(err)
			}
		})
	}

	// The full node's own call still gets its reply.
	back := assert.Must(receiver.Dial(ctx, sender.Addr()))(t)
	sending.Go(func() {
		if call, err := sender.Receive(ctx); err == nil {
			_ = call.Reply(ctx, make([]byte, mib))
		}
	})
	assert.Equal(t, "the reply's length", len(assert.Must(back.Call(ctx, nil))(t)), mib)

	next := make([]int, peers)
	for range 255 + peers*each {
		if unread := receiver.Stats().UnreadBytes; unread > 256*mib {
			t.Fatalf("%d bytes are unread", unread)
		}
		data := assert.Must(receiver.Receive(ctx))(t).Data
		if data[0] == 1 {
			id := int(data[1])
			sameBytes(t, "a message", data, message(id, next[id]))
			next[id]++
		}
	}
}

func TestSendersThatGiveUpLeaveTheirRoomToOthers(t *testing.T) {
	long.Only(t) // It takes 255 MiB to fill an inbox.
	receiver, sender := fullReceiver(t)
	ctx := testContext(t)
	msg := make([]byte, mib)
	for i := range 4 {
		peer := assert.Must(sender.Dial(ctx, receiver.Addr()))(t)
		if err := peer.Send(expiresSoon(t), msg); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a message beyond the limit gave %v", err)
		}
		if i%2 == 0 {
			peer.Close()
		}
	}
	q := sender.NewQueue()
	defer q.Close()
	q.Send(assert.Must(sender.Dial(ctx, receiver.Addr()))(t), msg)
	q.Flush()
	assert.Must(receiver.Receive(ctx))(t)
	assert.OK(t, q.Wait(ctx))
}

func TestALargeSendKeepsItsPlaceAmongSmallOnes(t *testing.T) {
	const small, fit = 16<<10 - 256, 256
	ctx := testContext(t)
	receiver := open(t, Options{Listen: "127.0.0.1:0"}.config())
	sender := open(t, Options{}.config())
	peer := assert.Must(sender.Dial(ctx, receiver.Addr()))(t)
	for range fit {
		assert.OK(t, peer.Send(ctx, make([]byte, small)))
	}
	post := func(size int) *yonder.Queue {
		q := sender.NewQueue()
		t.Cleanup(func() { q.Close() })
		q.Send(peer, make([]byte, size))
		q.Flush()
		return q
	}
	large := post(mib)
	for range 2 * fit {
		post(small)
	}
	// This frees just enough room for the large message, and any small one could take that room first.
	for range 96 {
		assert.Must(receiver.Receive(ctx))(t)
	}
	assert.OK(t, large.Wait(ctx))
}

func TestAFullNodeTakesNoMemoryForWhatItRefuses(t *testing.T) {
	long.Only(t) // It takes 255 MiB to fill an inbox.
	const peers = 32
	receiver, sender := fullReceiver(t)
	ctx := testContext(t)
	msg, q := make([]byte, mib), make([]*yonder.Queue, peers)
	var targets []*yonder.Peer
	for range peers {
		targets = append(targets, assert.Must(sender.Dial(ctx, receiver.Addr()))(t))
	}
	r := assert.Must(receiver.Register(make([]byte, mib), all))(t)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for i, peer := range targets {
		q[i] = sender.NewQueue()
		defer q[i].Close()
		q[i].Send(peer, msg)
		q[i].Flush()
		// This follows the message on its lane.
		assert.OK(t, assert.Must(peer.Attach(ctx, r.Handle()))(t).Write(ctx, msg, 0))
	}
	runtime.ReadMemStats(&after)
	if took := after.TotalAlloc - before.TotalAlloc; took > peers*mib*3/4 {
		t.Errorf("%d refused messages of 1 MiB took %d MiB", peers, took/mib)
	}
}
