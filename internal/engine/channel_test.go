package engine

import (
	"encoding/hex"
	"math"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A channel is a transport.Channel whose other end is the test. It keeps the last message that it was sent.
type channel struct {
	deliver func([]byte)
	sent    atomic.Pointer[transport.Message]
}

func (c *channel) MaxMessage() int             { return transport.MaxMessage }
func (c *channel) Send(msg *transport.Message) { c.sent.Store(msg) }
func (c *channel) Start(deliver func([]byte))  { c.deliver = deliver }
func (c *channel) Close()                      {}

func startOnChannel(t *testing.T) (*owner, *channel) {
	c := &channel{}
	return start(t, &transport.Conn{Channel: c}), c
}

// The window is part of the protocol: a sender relies on its size without being told.
const protocolWindow = 1 << 20

func TestABadSegmentBreaksTheChannel(t *testing.T) {
	two := []byte{1, 2}
	for name, msg := range map[string][]byte{
		"a byte beyond the window": wire.Segment{Offset: protocolWindow - 1, Data: two}.Append(nil),
		"far beyond it":            wire.Segment{Offset: 1 << 40, Data: two}.Append(nil),
		"an end that wraps":        wire.Segment{Offset: math.MaxUint64, Data: two}.Append(nil),
		"an unknown stream":        wire.Segment{Stream: 2 * transport.Lanes, Data: two}.Append(nil),
		"an ack of unsent bytes":   wire.Segment{Offset: 1}.Append(nil),
		"a short header":           two,
	} {
		t.Run(name, func(t *testing.T) {
			o, c := startOnChannel(t)
			c.deliver(msg)
			o.awaitBreak(t)
		})
	}
}

func TestSegmentsWithinTheWindowMayComeInAnyOrder(t *testing.T) {
	o, c := startOnChannel(t)
	c.deliver(wire.Segment{Offset: protocolWindow - 2, Data: []byte{1, 2}}.Append(nil))
	ping := request(wire.Ping, 0, 0, nil, 0)
	for i := range slices.Backward(ping) {
		c.deliver(wire.Segment{Offset: uint64(i), Data: ping[i : i+1]}.Append(nil))
	}
	assert.Eventually(t, "the ping is answered", func() bool { return c.sent.Load() != nil })
	want := wire.Segment{Data: make([]byte, wire.TrailerSize(1))}.Append(nil)
	assert.Equal(t, "the reply", hex.EncodeToString(c.sent.Load().Bytes), hex.EncodeToString(want))
	o.checkUnbroken(t)
}
