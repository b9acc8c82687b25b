package simulation

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A message is an action that is a message. Its first word holds its client's id and its number.
type message struct {
	*action
	number int
}

func (c *client) number(a *action) {
	binary.LittleEndian.PutUint64(a.buf, uint64(c.id)<<32|uint64(len(c.sent)))
	copy(a.data, a.buf[:8])
	c.sent = append(c.sent, &message{a, len(c.sent)})
}

// answer returns the reply to a call.
func answer(call []byte) []byte {
	reply := bytes.Clone(call)
	slices.Reverse(reply)
	return reply
}

func (c *client) send(ctx context.Context, a *action) {
	c.number(a)
	if a.kind == wire.Send {
		a.err = a.peer.Send(ctx, a.buf)
		return
	}
	var reply []byte
	if reply, a.err = a.peer.Call(ctx, a.buf); a.err == nil && !bytes.Equal(reply, answer(a.data)) {
		c.failf("a call got a reply that is not its own")
	}
	if a.err == nil && (ctx.Err() != nil || a.peer.Err() != nil) {
		c.sim.expectedStats[node.Unbox(a.peer).Node].messagesInDoubt = true
	}
}

// receive takes a host's messages and answers its calls, when the simulation lets it.
func (s *simulation) receive(id int, host *host, random *rand.Rand) {
	slowness := []time.Duration{time.Microsecond, simTimeout / 5}[random.IntN(2)]
	for n := range host.opened {
		for m, err := n.Receive(context.Background()); err == nil; m, err = n.Receive(context.Background()) {
			if node.Unbox(n).Stopped() {
				s.count("message received after a shutdown")
			}
			time.Sleep(upTo(random, slowness))
			s.pause(id)
			word := binary.LittleEndian.Uint64(m.Data)
			c := s.clients[word>>32]
			l := c.sent[uint32(word)]
			c.received = append(c.received, l)
			if !bytes.Equal(m.Data, l.data) || m.IsCall() != (l.kind == wire.Call) {
				c.failf("message %d came changed", l.number)
			}
			if !m.IsCall() {
				continue
			}
			err := m.Reply(context.Background(), answer(m.Data))
			s.expectInStats(node.Unbox(n), wire.Reply, len(m.Data), err)
			if err != nil && !s.faulty && s.epoch == 0 {
				c.failf("nothing explains %v", err)
			}
		}
		host.receiving.CompareAndSwap(n, nil)
	}
}

// checkMessages checks order and delivery. It allows for restarts: a Close with no Shutdown drops unread messages, and the new node's may overtake the old one's.
func (c *client) checkMessages() {
	for i, l := range c.received {
		if slices.ContainsFunc(c.received[:i], func(e *message) bool { return e == l || e.number > l.number && e.begunIn == l.begunIn }) {
			c.failf("message %d came twice or out of order", l.number)
		}
	}
	for _, l := range c.sent {
		came := slices.Contains(c.received, l)
		dropped := slices.ContainsFunc(c.sim.restarts[l.begunIn/2:c.sim.epoch/2], func(r restart) bool { return !r.shutDown })
		if l.err == nil && !came && !dropped || l.err != nil && came && !errors.Is(l.err, yonder.ErrUncertain) {
			c.failf("message %d gave %v, and that it came is %v", l.number, l.err, came)
		}
	}
}
