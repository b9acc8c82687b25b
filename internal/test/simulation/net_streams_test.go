package simulation

import (
	"context"
	"slices"

	"github.com/yonder-rdma/yonder/internal/transport"
)

// Streams returns a transport that has a connection for each lane, as TCP does.
func (n *network) Streams() transport.Transport {
	return transport.Transport{Name: "tcp", ID: "streams", Connect: func(ctx context.Context, m transport.Negotiation) (*transport.Conn, error) {
		streams, err := n.openStreams(ctx, m, 2*transport.Lanes)
		if err != nil {
			return nil, err
		}
		return &transport.Conn{Streams: streams, AddStripes: n.openStreams}, nil
	}}
}

func (n *network) openStreams(ctx context.Context, m transport.Negotiation, count int) (streams []transport.Stream, err error) {
	conns, err := m.Connections(ctx, count)
	n.mu.Lock()
	defer n.mu.Unlock()
	for i, c := range conns {
		c := c.Conn.(*conn)
		streams = append(streams, stream{c})
		c.out.capacity = 300 << 10
		if count == 2*transport.Lanes && i%transport.Lanes == transport.SmallLane {
			c.out.capacity = 3000
		}
		// The connections were dialed concurrently. Put their pipes in a fixed order, so that a run can be repeated.
		n.pipes = append(slices.DeleteFunc(n.pipes, func(p *pipe) bool { return p == c.out }), c.out)
	}
	return streams, err
}
