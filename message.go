package yonder

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/engine/queue"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/device"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Message is what a peer gave to Send or Call. Data is the receiver's to keep.
type Message struct {
	From *Peer
	Data []byte

	call *incomingCall
}

type incomingCall struct {
	id       uint64
	answered atomic.Bool
}

// Send delivers a message of up to 1 MiB, and returns once the peer's Receive
// can have it. Messages arrive in order. Send waits its turn while the peer has
// 4 MiB of them unread, or 256 MiB from all of its peers.
func (p *Peer) Send(ctx context.Context, msg []byte) error { return p.send(ctx, wire.Send, 0, msg) }

func (p *Peer) send(ctx context.Context, kind wire.Kind, id uint64, msg []byte) error {
	_, err := queue.Do(ctx, &p.target, kind, int64(id), msg, 0, 0)
	return err
}

// Call is Send, and then a wait for the receiver's [Message.Reply].
func (p *Peer) Call(ctx context.Context, msg []byte) (reply []byte, err error) {
	id, replies := p.calls.begin()
	defer p.calls.end(id)
	// It is under way until the reply. If the door is shut, the send says so.
	if door := p.target.Door; door.Enter(false) == nil {
		defer door.Leave()
	}
	if err = p.send(ctx, wire.Call, id, msg); err == nil {
		select {
		case reply = <-replies:
			return reply, nil
		case <-ctx.Done():
			err = ctx.Err()
		case <-p.Done():
			err = p.session.Err()
		}
		err = fmt.Errorf("yonder: call to %s: no reply: %w", p.Addr(), errs.Uncertain(err))
	}
	select {
	case reply = <-replies: // The peer answered and then left.
		return reply, nil
	default:
		return nil, err
	}
}

// IsCall reports whether the sender waits for a Reply.
func (m Message) IsCall() bool { return m.call != nil }

// Reply answers a Call with up to 1 MiB, once. If the caller has given up, the reply is dropped.
func (m Message) Reply(ctx context.Context, b []byte) error {
	if m.call == nil {
		return errors.New("yonder: reply: the message came from Send, and only a Call takes a reply")
	}
	if m.call.answered.Swap(true) {
		return errors.New("yonder: reply: the call has been answered already")
	}
	err := m.From.send(ctx, wire.Reply, m.call.id, b)
	if err != nil && !errors.Is(err, ErrUncertain) {
		m.call.answered.Store(false)
	}
	return err
}

// Receive returns the next message from any peer.
func (n *Node) Receive(ctx context.Context) (Message, error) {
	m, err := n.inbox.take(ctx)
	if err != nil {
		return Message{}, fmt.Errorf("yonder: receive: %w", err)
	}
	m.From.session.Received(len(m.Data))
	return m, nil
}

// peerInbox is a Peer as its session sees it.
type peerInbox struct{ *Peer }

func (p peerInbox) Deliver(kind wire.Kind, id uint64, data []byte) wire.Status {
	if gpus := device.Registered(); gpus != nil {
		gpus.FlushExposed()
	}
	m := Message{From: p.Peer, Data: data}
	switch {
	case kind == wire.Reply && id == aside:
		if take := p.node.overhear.Load(); take == nil || !(*take)(p.Peer, data) {
			return wire.Denied
		}
		return wire.OK
	case kind == wire.Reply:
		p.calls.answer(id, data)
		return wire.OK
	case kind == wire.Call:
		m.call = &incomingCall{id: id}
	}
	p.node.inbox.put(m)
	return wire.OK
}

// calls are those to one peer that await their replies.
type calls struct {
	mu      sync.Mutex
	last    uint64
	waiting map[uint64]chan []byte
}

func (c *calls) begin() (uint64, <-chan []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting == nil {
		c.waiting = map[uint64]chan []byte{}
	}
	c.last++
	c.waiting[c.last] = make(chan []byte, 1)
	return c.last, c.waiting[c.last]
}

func (c *calls) end(id uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.waiting, id)
}

func (c *calls) answer(id uint64, reply []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if replies := c.waiting[id]; replies != nil {
		delete(c.waiting, id)
		replies <- reply
	}
}
