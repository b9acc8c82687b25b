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
	network    *network
	in, out    *pipe
	far        *channel
	aside      transport.Aside
	failed     chan diag.Finding
	failedOver bool // messages now go through aside
}

func (n *network) openChannel(m transport.Meeting) *channel {
	n.mu.Lock()
	defer n.mu.Unlock()
	session := string(m.Secret("datagrams"))
	c := n.unpaired[session]
	delete(n.unpaired, session)
	if c == nil {
		in, out := n.newPipes()
		c = &channel{network: n, in: in, out: out}
		c.far = &channel{network: n, in: out, out: in, far: c}
		n.unpaired[session] = c.far
		n.channels = append(n.channels, c)
	}
	c.aside, c.failed = m.Aside(), make(chan diag.Finding, 1)
	return c
}

func (*channel) MaxMessage() int { return 8 << 10 }

// Send loses its messages silently once the pipe is broken.
func (c *channel) Send(msg *transport.Message) {
	defer msg.Free()
	if len(msg.Bytes) > c.MaxMessage() {
		panic("a message is too long for its channel")
	}
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	switch w := c.out; {
	case c.failedOver:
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
	c.in.deliver = nil
	c.in.abandoned = true
	c.out.ended, c.out.endSeen = true, true
	c.aside.Close()
}

// linkFailure is what a channel fails with.
var linkFailure = diag.Finding{ID: "link-down", Evidence: "the simulation has cut it"}

// Fail cuts the last link of one channel. One end finds out now, and the other within d.
func (n *network) Fail(d time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.channels = slices.DeleteFunc(n.channels, func(c *channel) bool { return c.failedOver || c.far.failedOver || c.in.abandoned || c.out.abandoned })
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
	c.failOver()
	time.AfterFunc(time.Duration(n.random.Int64N(int64(d))), func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		c.far.failOver()
	})
}

// failOver resends through aside everything that has not arrived. A few of the originals still arrive.
func (c *channel) failOver() {
	w := c.out
	for _, msg := range slices.Concat(w.messages, w.lost) {
		c.aside.Send(msg)
	}
	c.failedOver = true
	w.messages = w.messages[:min(len(w.messages), 2)]
	c.failed <- linkFailure
}
