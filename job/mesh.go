package job

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/job/internal/launch"
)

// A mesh holds a rank's connections to the other ranks. It dials each on first use, and watches it for failure.
type mesh struct {
	node       *yonder.Node
	rank, size int
	own        card
	networks   []launch.Address
	// lastGood is the position, in a rank's list of addresses, of the last one that answered.
	// Hosts are usually alike, so the next dial tries that position first.
	lastGood atomic.Int32
	running  sync.WaitGroup

	leaving atomic.Bool     // this rank is in Leave, so ranks that have finished it may disconnect
	ended   context.Context // done once cause is set and the neighbors have been told
	end     context.CancelCauseFunc
	changed chan struct{} // wakes await when a message arrives or a rank is lost

	mu     sync.Mutex
	cards  map[int]card
	conns  map[int]*connection
	ranks  map[*node.Peer]int // the rank behind each connection that has had a greeting
	lost   map[int]error
	inbox  inbox
	cause  error // why the job has ended
	closed bool
}

// A connection is the one that is used for a rank, whichever end dialed it.
type connection struct {
	ready chan struct{} // closed once peer or err is set
	peer  *yonder.Peer
	err   error
}

func newMesh(n *yonder.Node, rank, size int, own card, networks []launch.Address) *mesh {
	m := &mesh{
		node: n, rank: rank, size: size, own: own, networks: networks,
		changed: make(chan struct{}, 1),
		cards:   map[int]card{},
		conns:   map[int]*connection{},
		ranks:   map[*node.Peer]int{},
		lost:    map[int]error{},
		inbox:   newInbox(),
	}
	m.ended, m.end = context.WithCancelCause(context.Background())
	node.Unbox(n).HandleOutOfBand(m.handle)
	return m
}

// at returns the rank that is distance places ahead of this one, in the ring of all ranks.
func (m *mesh) at(distance int) int { return ((m.rank+distance)%m.size + m.size) % m.size }

// successors returns the ranks 1, 2, 4, ... places ahead, which are the only ones that a collective sends to.
func (m *mesh) successors() (ranks []int) {
	for distance := 1; distance < m.size; distance *= 2 {
		ranks = append(ranks, m.at(distance))
	}
	return ranks
}

// addCards records the encoded cards of the given ranks. If ranks is nil, cards has those of all ranks.
func (m *mesh) addCards(ranks []int, cards [][]byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, text := range cards {
		rank := i
		if ranks != nil {
			rank = ranks[i]
		}
		var c card
		if err := json.Unmarshal(text, &c); err != nil {
			return fmt.Errorf("the address of rank %d is damaged: %w", rank, err)
		}
		m.cards[rank] = c
	}
	return nil
}

// peer returns the connection to a rank, and dials it on first use. If the dial fails, so does the job.
func (m *mesh) peer(ctx context.Context, rank int) (*yonder.Peer, error) {
	conn := m.connect(rank)
	if conn == nil {
		return nil, errLeft
	}
	select {
	case <-conn.ready:
		return conn.peer, conn.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// connect returns a rank's connection, which may still be dialing. It returns nil if it is too late to dial.
func (m *mesh) connect(rank int) *connection {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.conns[rank] != nil || m.closed {
		return m.conns[rank]
	}
	conn := &connection{ready: make(chan struct{})}
	m.conns[rank] = conn
	c := m.cards[rank]
	m.running.Go(func() {
		conn.peer, conn.err = m.dial(rank, c)
		m.mu.Lock()
		m.watch(rank, conn.peer)
		m.mu.Unlock()
		close(conn.ready)
		if conn.err != nil {
			m.markLost(rank, conn.err)
		}
	})
	return conn
}

// dial races a rank's addresses. It greets on one connection at a time, because a greeting tells the rank to rely on it.
func (m *mesh) dial(rank int, c card) (*yonder.Peer, error) {
	offered := c.addresses(m.own, m.networks)
	addrs := slices.Clone(offered)
	if i := int(m.lastGood.Load()); i < len(addrs) {
		addrs[0], addrs[i] = addrs[i], addrs[0]
	}
	ctx := context.Background()
	peer, err := launch.DialAny(ctx, m.node, addrs, func(p *yonder.Peer) error {
		err := m.greet(ctx, p, rank, c.ID)
		if errors.Is(err, yonder.ErrAccess) {
			return errs.Errorf(yonder.ErrPeerLost, "another node answers at %s", p.Addr())
		}
		return err
	})
	if err == nil && len(offered) > 1 {
		m.lastGood.Store(int32(max(slices.Index(offered, peer.Addr()), 0)))
	}
	return peer, err
}

// greet tells p which rank this is, and which card it has dialed. It records p as the rank's
// connection beforehand, because the rank's first message may overtake the reply to the greeting.
func (m *mesh) greet(ctx context.Context, p *yonder.Peer, rank int, cardID string) error {
	m.mu.Lock()
	m.ranks[node.Unbox(p)] = rank
	m.mu.Unlock()
	err := message{From: m.rank, Hello: cardID}.sendTo(ctx, p)
	if err != nil {
		m.mu.Lock()
		delete(m.ranks, node.Unbox(p))
		m.mu.Unlock()
	}
	return err
}

// accept records a connection on which a rank has greeted this one. The caller holds the lock.
func (m *mesh) accept(rank int, p *yonder.Peer) {
	m.watch(rank, p)
	if m.conns[rank] == nil {
		conn := &connection{ready: make(chan struct{}), peer: p}
		close(conn.ready)
		m.conns[rank] = conn
	}
}

// watch marks the rank as lost when p ends. The caller holds the lock.
func (m *mesh) watch(rank int, p *yonder.Peer) {
	if p == nil || m.closed {
		return
	}
	m.ranks[node.Unbox(p)] = rank
	m.running.Go(func() {
		<-p.Done()
		m.markLost(rank, p.Err())
	})
}

// wake makes await look again.
func (m *mesh) wake() {
	select {
	case m.changed <- struct{}{}:
	default:
	}
}
