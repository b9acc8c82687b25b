// Package verbs reaches peers through InfiniBand, RoCE and iWARP adapters.
//
// Each end dials pipes of its own: queue pairs that carry only its work, whose
// far ends are the peer's inlets. The small pipe has the engine's messages and
// small operations, and each rail has a bulk pipe once a region is attached.
// Pipes are made and mended through notes in the control connection, which also
// carries the messages while there is no small pipe.
//
// Whatever the adapter cannot do, or fails to, goes to the engine. So an error
// that a program sees is the owner's own word, and never a guess from a status.
//
// Locks are taken in this order: an export's, a device's polling, a peer's, a device's, the node's.
package verbs

import (
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// New returns the transport of one node. It touches no device until a peer or a region needs one.
func New(shared *transport.Node) transport.Transport {
	n := newNode(shared)
	return transport.Transport{Name: "verbs", ID: "verbs", Connect: n.connect, Arbitrate: n.arbitrate, Close: n.close}
}

// A node is what all of its peers share.
type node struct {
	*transport.Node

	looking sync.Mutex // also while a loop is made
	loops   map[*device]*peer

	registering sync.WaitGroup // It may take longer than a session has to end.
	lastPipe    atomic.Uint32  // begins anywhere, so that the pipes of different nodes seldom share an id

	mu      sync.Mutex
	devices []*device
	peers   map[*peer]struct{}
	exports map[*region.Region]*export
	closed  bool
}

func newNode(shared *transport.Node) *node {
	n := &node{Node: shared, loops: map[*device]*peer{}, peers: map[*peer]struct{}{}, exports: map[*region.Region]*export{}}
	n.lastPipe.Store(rand.Uint32())
	return n
}

// bounceCopies are into a slot that is registered. The one out of the receiver's is the engine's.
const bounceCopies = 1

func (n *node) connect(ctx context.Context, m transport.Meeting) (*transport.Conn, error) {
	here, err := n.allowedEndpoints(ctx, m)
	if err != nil {
		return nil, err
	}
	p, err := n.newPeer(m.Peer(), m.Aside(), here, n.RequireNative)
	if err != nil {
		return nil, err
	}
	doubt, err := p.meet(ctx, m)
	if err != nil {
		p.Close()
		return nil, err
	}
	return &transport.Conn{Channel: p, Shortcut: p, Copies: bounceCopies, Doubt: doubt, Failed: p.failed, Describe: p.describe}, nil
}

// meet swaps offers and dials the small pipe. It returns why another transport may be faster.
func (p *peer) meet(ctx context.Context, m transport.Meeting) (*diag.Finding, error) {
	theirs, err := transport.Swap(ctx, m, p.offer())
	if err != nil {
		return nil, err
	}
	p.learn(theirs)
	// The peer may dial only now, and this end stays to answer it whatever becomes of its own pipe.
	if _, err := m.Swap(ctx, nil); err != nil {
		return nil, err
	}
	var verdict wire.VerbsVerdict
	if small, err := p.dialSmall(ctx); err != nil {
		verdict.Refusal = new(diag.Of(err))
	} else {
		verdict.Doubt = small.doubt()
	}
	other, err := transport.Swap(ctx, m, verdict)
	switch {
	case verdict.Refusal != nil:
		return nil, *verdict.Refusal
	case err != nil:
		return nil, err
	case other.Refusal != nil:
		return nil, diag.Printable(*other.Refusal)
	case verdict.Doubt == nil && other.Doubt != nil:
		verdict.Doubt = new(diag.Printable(*other.Doubt))
	}
	p.begin()
	return verdict.Doubt, nil
}

func (n *node) everyPeer() []*peer {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Keys(n.peers))
}

func (n *node) close() {
	n.looking.Lock()
	defer n.looking.Unlock()
	n.mu.Lock()
	n.closed = true
	n.mu.Unlock()
	for _, loop := range n.everyPeer() {
		loop.Close()
	}
	n.registering.Wait()
	for _, d := range n.devices {
		d.close()
	}
}
