package simulation

import (
	"bytes"
	"context"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// Datagrams returns a transport that delivers messages of 8 KiB in any order, some of them twice.
func (n *network) Datagrams() transport.Transport {
	return transport.Transport{Name: "fabric", ID: "datagrams", Connect: func(_ context.Context, m transport.Meeting) (*transport.Conn, error) {
		c := n.openChannel(m)
		return &transport.Conn{Channel: c, Failed: c.failed}, nil
	}}
}

type channel struct {
	network *network
	in, out *pipe
	far     *channel
	aside   transport.Aside
	failed  chan diag.Finding
	gone    bool // aside, for good
}

func (n *network) openChannel(m transport.Meeting) *channel {
	n.mu.Lock()
	defer n.mu.Unlock()
	session := string(m.Secret("datagrams"))
	c := n.halves[session]
	delete(n.halves, session)
	if c == nil {
		in, out := n.newWires()
		c = &channel{network: n, in: in, out: out}
		c.far = &channel{network: n, in: out, out: in, far: c}
		n.halves[session], n.channels = c.far, append(n.channels, c)
	}
	c.aside, c.failed = m.Aside(), make(chan diag.Finding, 1)
	return c
}

func (*channel) MaxMessage() int { return 8 << 10 }

// Send loses its messages in silence once the pipe is broken.
func (c *channel) Send(msg *transport.Message) {
	defer msg.Free()
	if len(msg.Bytes) > c.MaxMessage() {
		panic("a message is too long for its channel")
	}
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	switch w := c.out; {
	case c.gone:
		c.aside.Send(msg.Bytes)
	case w.writerReset || w.readerReset:
		w.lost = append(w.lost, bytes.Clone(msg.Bytes))
	default:
		w.messages = append(w.messages, bytes.Clone(msg.Bytes))
	}
}

func (c *channel) Start(deliver func([]byte)) {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.in.deliver = deliver
	c.aside.Start(deliver)
}

func (c *channel) Close() {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.in.deliver, c.in.abandoned, c.out.ended, c.out.endSeen = nil, true, true, true
	c.aside.Close()
}

// linkFailure is what a channel fails with.
var linkFailure = diag.Finding{ID: "link-down", Evidence: "the simulation has cut it"}

// Fail takes the last link from one channel. One end finds out now, and the other within d.
func (n *network) Fail(d time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.channels = slices.DeleteFunc(n.channels, func(c *channel) bool { return c.gone || c.far.gone || c.in.abandoned || c.out.abandoned })
	if len(n.channels) == 0 {
		return
	}
	c := n.channels[n.random.IntN(len(n.channels))]
	if n.random.IntN(2) == 0 {
		c = c.far
	}
	if c.in.deliver == nil || c.out.deliver == nil {
		return
	}
	c.goAside()
	time.AfterFunc(time.Duration(n.random.Int64N(int64(d))), func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		c.far.goAside()
	})
}

// goAside sends again all that has not arrived, of which a few still do.
func (c *channel) goAside() {
	w := c.out
	for _, msg := range slices.Concat(w.messages, w.lost) {
		c.aside.Send(msg)
	}
	c.gone, w.messages = true, w.messages[:min(len(w.messages), 2)]
	c.failed <- linkFailure
}
