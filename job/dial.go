package job

import (
	"context"
	"errors"
	"slices"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/job/internal/launch"
)

// dial races a rank's addresses, and greets on only one, since that tells the rank to rely on the connection.
func (m *mesh) dial(rank int, c card) (*yonder.Peer, error) {
	given := c.addresses(m.own, m.networks)
	addrs := slices.Clone(given)
	if lucky := int(m.lucky.Load()); lucky < len(addrs) {
		addrs[0], addrs[lucky] = addrs[lucky], addrs[0]
	}
	ctx := context.Background()
	peer, err := launch.DialAny(ctx, m.node, addrs, func(p *yonder.Peer) error {
		err := m.greet(ctx, p, rank, c.ID)
		if errors.Is(err, yonder.ErrAccess) {
			return errs.Errorf(yonder.ErrPeerLost, "another node answers at %s", p.Addr())
		}
		return err
	})
	if err == nil && len(given) > 1 {
		m.lucky.Store(int32(max(slices.Index(given, peer.Addr()), 0)))
	}
	return peer, err
}

// greet counts p as the rank's connection from the start, since the rank's first letter may come before the greeting's reply.
func (m *mesh) greet(ctx context.Context, p *yonder.Peer, rank int, id string) error {
	m.mu.Lock()
	m.ranks[node.Unbox(p)] = rank
	m.mu.Unlock()
	err := tell(ctx, p, letter{From: m.rank, Hello: id})
	if err != nil {
		m.mu.Lock()
		delete(m.ranks, node.Unbox(p))
		m.mu.Unlock()
	}
	return err
}
