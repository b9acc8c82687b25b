package job

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/finding"
)

// headStart is how long an address has before the next is tried too.
const headStart = 300 * time.Millisecond

// dial races a rank's addresses, and greets on only one, since that tells the rank to rely on the connection.
func (m *mesh) dial(rank int, c card) (*yonder.Peer, error) {
	type attempt struct {
		peer *yonder.Peer
		err  error
	}
	given := c.addresses(m.own, m.networks)
	addrs := slices.Clone(given)
	if lucky := int(m.lucky.Load()); lucky < len(addrs) {
		addrs[0], addrs[lucky] = addrs[lucky], addrs[0]
	}
	attempts, flying := make(chan attempt), 0
	ctx, cancel := context.WithCancel(context.Background())
	defer func() {
		for cancel(); flying > 0; flying-- {
			if late := <-attempts; late.peer != nil {
				late.peer.Close()
			}
		}
	}()
	var failures error
	for len(addrs) > 0 || flying > 0 {
		if len(addrs) > 0 {
			go func(addr string) {
				p, err := m.node.Dial(ctx, addr)
				attempts <- attempt{p, err}
			}(addrs[0])
			addrs, flying = addrs[1:], flying+1
		}
		select {
		case <-time.After(headStart):
		case a := <-attempts:
			if flying--; a.err == nil {
				if a.err = m.greet(ctx, a.peer, rank, c.ID); a.err == nil {
					if len(given) > 1 {
						m.lucky.Store(int32(max(slices.Index(given, a.peer.Addr()), 0)))
					}
					return a.peer, nil
				} else if a.peer.Close(); errors.Is(a.err, yonder.ErrAccess) {
					a.err = finding.Errorf(yonder.ErrPeerLost, "another node answers at %s", a.peer.Addr())
				}
			}
			if failures == nil {
				failures = a.err
			} else {
				failures = fmt.Errorf("%w; %w", failures, a.err)
			}
		}
	}
	return nil, failures
}

// greet counts p as the rank's connection from the start, since the rank's first letter may come before the greeting's reply.
func (m *mesh) greet(ctx context.Context, p *yonder.Peer, rank int, id string) error {
	m.mu.Lock()
	m.ranks[p] = rank
	m.mu.Unlock()
	err := tell(ctx, p, letter{From: m.rank, Hello: id})
	if err != nil {
		m.mu.Lock()
		delete(m.ranks, p)
		m.mu.Unlock()
	}
	return err
}
