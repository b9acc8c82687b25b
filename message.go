package yonder

import (
	"context"

	"github.com/yonder-rdma/yonder/internal/node"
)

// A Message is what a peer passed to [Peer.Send] or [Peer.Call].
type Message struct {
	From *Peer
	Data []byte // The receiver may keep and change it.

	call *node.IncomingCall
}

// Send delivers a message of up to 1 MiB, and returns once the peer's [Node.Receive] can
// return it. Messages arrive in order. Send blocks while the peer has 4 MiB of unread
// messages from this connection, or 256 MiB from all of its peers.
func (p *Peer) Send(ctx context.Context, msg []byte) error {
	return publicError(p.inner().Send(ctx, msg))
}

// Call sends a message as Send does, and then waits for the receiver's [Message.Reply].
func (p *Peer) Call(ctx context.Context, msg []byte) (reply []byte, err error) {
	reply, err = p.inner().Call(ctx, msg)
	return reply, publicError(err)
}

// Receive waits for the next message from any peer.
func (n *Node) Receive(ctx context.Context) (Message, error) {
	m, err := n.inner().Receive(ctx)
	if err != nil {
		return Message{}, publicError(err)
	}
	return Message{From: m.From.Public.(*Peer), Data: m.Data, call: m.Call}, nil
}

// IsCall reports whether the sender is waiting for a Reply.
func (m Message) IsCall() bool { return m.call != nil }

// Reply answers a Call with up to 1 MiB. Each call takes one reply.
// If the caller has stopped waiting, the reply is dropped.
func (m Message) Reply(ctx context.Context, b []byte) error {
	return publicError(m.call.Reply(ctx, b))
}
