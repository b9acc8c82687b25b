package job

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/job/internal/launch"
)

// A mesh is a rank's connections to the others. It makes each on first use, and watches it.
type mesh struct {
	node       *yonder.Node
	rank, size int
	own        card
	networks   []launch.Address
	lucky      atomic.Int32 // the place among a rank's addresses of the last that answered, since hosts are alike
	running    sync.WaitGroup

	leaving atomic.Bool   // Ranks that have finished may then go.
	ended   chan struct{} // is closed once the cause is set, and the neighbours have heard of it
	bell    chan struct{} // rings for a letter, or a rank that is lost

	mu     sync.Mutex
	cards  map[int]card
	links  map[int]*link
	ranks  map[*node.Peer]int // of all connections that have been greeted
	lost   map[int]error
	mail   map[int][]letter
	unread int
	// ready holds the ranks that have asked for the rest of a large step.
	ready map[int]bool
	// filling is the step that is being received, while pieces of it are still to come.
	filling *incoming
	cause   error
	closed  bool
}

// A link is the connection that is used for a rank, whichever end has dialled it.
type link struct {
	ready chan struct{}
	peer  *yonder.Peer
	err   error
}

func newMesh(n *yonder.Node, rank, size int, own card, networks []launch.Address) *mesh {
	m := &mesh{
		node: n, rank: rank, size: size, own: own, networks: networks, ended: make(chan struct{}), bell: make(chan struct{}, 1),
		cards: map[int]card{}, links: map[int]*link{}, ranks: map[*node.Peer]int{}, lost: map[int]error{}, mail: map[int][]letter{},
		ready: map[int]bool{},
	}
	node.Unbox(n).HandleOutOfBand(m.take)
	return m
}

// at returns the rank that is so many places on, round the ring of all.
func (m *mesh) at(distance int) int { return ((m.rank+distance)%m.size + m.size) % m.size }

// successors are the only ranks that a collective sends to.
func (m *mesh) successors() (ranks []int) {
	for distance := 1; distance < m.size; distance *= 2 {
		ranks = append(ranks, m.at(distance))
	}
	return ranks
}

// learn takes the cards of some ranks, or with nil those of all.
func (m *mesh) learn(ranks []int, cards [][]byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for rank, text := range cards {
		if ranks != nil {
			rank = ranks[rank]
		}
		var c card
		if err := json.Unmarshal(text, &c); err != nil {
			return fmt.Errorf("the address of rank %d is damaged: %w", rank, err)
		}
		m.cards[rank] = c
	}
	return nil
}

// peer returns the connection to a rank, which it dials on first use. It fails the job if it cannot.
func (m *mesh) peer(ctx context.Context, rank int) (*yonder.Peer, error) {
	m.mu.Lock()
	l, c := m.links[rank], m.cards[rank]
	if l == nil && m.closed {
		m.mu.Unlock()
		return nil, errLeft
	} else if l == nil {
		l = &link{ready: make(chan struct{})}
		m.links[rank] = l
		m.running.Go(func() {
			l.peer, l.err = m.dial(rank, c)
			m.mu.Lock()
			m.watch(rank, l.peer)
			m.mu.Unlock()
			close(l.ready)
			if l.err != nil {
				m.lose(rank, l.err)
			}
		})
	}
	m.mu.Unlock()
	select {
	case <-l.ready:
		return l.peer, l.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// watch has the rank count as lost when p ends. It is called with the lock held.
func (m *mesh) watch(rank int, p *yonder.Peer) {
	if p == nil || m.closed {
		return
	}
	m.ranks[node.Unbox(p)] = rank
	m.running.Go(func() {
		<-p.Done()
		m.lose(rank, p.Err())
	})
}

func (m *mesh) ring() {
	select {
	case m.bell <- struct{}{}:
	default:
	}
}
