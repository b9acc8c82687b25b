package engine_test

import (
	"bytes"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A channel is a transport.Channel whose other end is the test.
type channel struct {
	deliver func([]byte)
	sent    chan []byte
}

func (c *channel) MaxMessage() int             { return 8 << 10 }
func (c *channel) Send(msg *transport.Message) { c.sent <- msg.Bytes }
func (c *channel) Start(deliver func([]byte))  { c.deliver = deliver }
func (c *channel) Close()                      {}

func startOnChannel(t *testing.T) (*owner, *channel) {
	c := &channel{sent: make(chan []byte, 16)}
	return start(t, &transport.Conn{Channel: c}), c
}

// The window is part of the protocol: a sender relies on its size without being told.
const window = 1 << 20

func TestABadSegmentBreaksTheChannel(t *testing.T) {
	two := []byte{1, 2}
	for name, msg := range map[string][]byte{
		"a byte beyond the window": wire.Segment{Offset: window - 1, Data: two}.Append(nil),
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
	c.deliver(wire.Segment{Offset: window - 2, Data: []byte{1, 2}}.Append(nil))
	ping := append(wire.Frame{Kind: wire.Ping, Count: 1}.Append(nil), make([]byte, 8)...)
	for i := range slices.Backward(ping) {
		c.deliver(wire.Segment{Offset: uint64(i), Data: ping[i : i+1]}.Append(nil))
	}
	select {
	case got := <-c.sent:
		if want := (wire.Segment{Data: make([]byte, wire.TrailerSize(1))}).Append(nil); !bytes.Equal(got, want) {
			t.Errorf("the reply is %x, want %x", got, want)
		}
	case <-time.After(timeout):
		t.Error("the ping was not answered")
	}
	if len(o.broken) > 0 {
		t.Errorf("the channel broke: %v", <-o.broken)
	}
}
