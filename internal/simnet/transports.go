package simnet

import (
	"bytes"
	"context"
	"slices"

	"github.com/yonder-rdma/yonder/internal/transport"
)

// Streams returns a transport whose lanes are connections of their own, as TCP's are.
func (n *Network) Streams() transport.Transport {
	return transport.Transport{Name: "tcp", ID: "streams", Connect: func(ctx context.Context, m transport.Meeting) (*transport.Conn, error) {
		streams, err := n.openStreams(ctx, m, 2*transport.Lanes)
		if err != nil {
			return nil, err
		}
		return &transport.Conn{Streams: streams, Widen: n.openStreams}, nil
	}}
}

func (n *Network) openStreams(ctx context.Context, m transport.Meeting, count int) (streams []transport.Stream, err error) {
	conns, err := m.Connections(ctx, count)
	n.mu.Lock()
	defer n.mu.Unlock()
	for i, c := range conns {
		c := c.(*conn)
		streams = append(streams, stream{c})
		if c.out.capacity = 300 << 10; count == 2*transport.Lanes && i%transport.Lanes == transport.SmallLane {
			c.out.capacity = 3000
		}
		// They were dialled at once. From here on their order must be the same in every run.
		n.wires = append(slices.DeleteFunc(n.wires, func(w *wire) bool { return w == c.out }), c.out)
	}
	return streams, err
}

// Datagrams returns a transport that delivers messages of 8 KiB in any order, some of them twice.
func (n *Network) Datagrams() transport.Transport {
	return transport.Transport{Name: "fabric", ID: "datagrams", Connect: func(_ context.Context, m transport.Meeting) (*transport.Conn, error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		session := string(m.Secret("datagrams"))
		c := n.halves[session]
		if delete(n.halves, session); c == nil {
			in, out := n.newWires()
			c, n.halves[session] = &channel{n, in, out}, &channel{n, out, in}
		}
		return &transport.Conn{Channel: c}, nil
	}}
}

type channel struct {
	network *Network
	in, out *wire
}

func (*channel) MaxMessage() int { return 8 << 10 }

// Send loses its messages in silence once the wire is broken.
func (c *channel) Send(msg *transport.Message) {
	defer msg.Free()
	if len(msg.Bytes) > c.MaxMessage() {
		panic("a message is too long for its channel")
	}
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	if !c.out.writerReset && !c.out.readerReset {
		c.out.messages = append(c.out.messages, bytes.Clone(msg.Bytes))
	}
}

func (c *channel) Start(deliver func([]byte)) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.in.deliver = deliver
}

func (c *channel) Close() {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.in.deliver, c.in.abandoned, c.out.ended, c.out.endSeen = nil, true, true, true
}
