// Package fabric reaches peers through libfabric's reliable datagrams: EFA, Slingshot, Omni-Path, or any provider by name.
//
// A hub is a provider in use. Its one shared endpoint carries the engine's
// messages to all peers, and touches no memory but its own slots. The memory of
// callers and regions moves through pipes: endpoints that serve one peer in one
// direction, with a pair on each device. A provider lets go of memory only when
// an endpoint closes, and so that can be done without harm to anyone else.
//
// Whatever a pipe cannot do, or fails to, goes to the engine.
//
// A hub's lock guards all that belongs to it, its peers too.
package fabric

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/sanitize"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A System is the library and the hardware.
type System struct {
	Load    func() (ofi.Library, error)
	Machine host.Machine
}

// Here is the system of the nodes that are opened from now on. Tests put a stand-in there.
var Here = System{ofi.Load, host.This}

// A node is what all of its peers share.
type node struct {
	*transport.Node
	System
	providers []string // that it may use, best first

	mu      sync.Mutex
	choices map[netip.Addr][]*choice // by this end's address
	hubs    map[string]*hub
	closed  bool
}

func newNode(shared *transport.Node) *node {
	return &node{Node: shared, System: Here, providers: Here.Machine.FabricProviders(), choices: map[netip.Addr][]*choice{}, hubs: map[string]*hub{}}
}

// New returns the transport of one node, and whether the user or the hardware
// calls for it. Otherwise it loads nothing until it is tried.
func New(shared *transport.Node) (t transport.Transport, wanted bool) {
	n, listed := newNode(shared), slices.Contains(shared.Listed, "fabric")
	wanted = n.Provider != "" || n.providers != nil || listed && !slices.Contains(n.Listed, "tcp")
	if n.Provider != "" {
		n.providers = []string{n.Provider}
	} else if listed && n.providers == nil {
		n.providers = []string{"tcp"}
	}
	if wanted && (listed || n.Listed == nil) {
		_, _ = n.choose(netip.Addr{}) // The library may take longer to start than a trial has.
	}
	return transport.Transport{Name: "fabric", ID: "fabric", Connect: n.connect, Close: n.close}, wanted
}

// slotCopies are into a slot. The one out of the receiver's is the engine's.
const slotCopies = 1

func (n *node) connect(ctx context.Context, m transport.Meeting) (*transport.Conn, error) {
	h, err := n.agree(ctx, m)
	if err != nil {
		return nil, err
	}
	p, err := h.newPeer(m)
	if err != nil {
		return nil, err
	}
	if err := p.meet(ctx, m); err != nil {
		p.Close()
		return nil, err
	}
	return &transport.Conn{Channel: segments{p}, Shortcut: p, Copies: slotCopies, Describe: p.describe}, nil
}

// agree returns the hub of a provider that both ends have.
func (n *node) agree(ctx context.Context, m transport.Meeting) (*hub, error) {
	local, _ := netip.ParseAddrPort(m.Local().String())
	choices, err := n.choose(local.Addr().Unmap())
	if err != nil {
		return nil, err
	}
	var mine wire.FabricOffer
	for _, c := range choices {
		mine.Providers = append(mine.Providers, c.offered())
		if c.spare() {
			mine.Spares = append(mine.Spares, c.offered())
		}
	}
	theirs, err := transport.Swap(ctx, m, mine)
	if err != nil {
		return nil, err
	}
	order := theirs.Providers
	if m.Dialled() {
		order = mine.Providers
	}
	spare := func(name string) bool {
		return slices.Contains(mine.Spares, name) || slices.Contains(theirs.Spares, name)
	}
	for _, name := range append(slices.DeleteFunc(slices.Clone(order), spare), order...) {
		if i := slices.Index(mine.Providers, name); i >= 0 && slices.Contains(theirs.Providers, name) {
			return n.allowedHub(ctx, m, choices[i])
		}
	}
	return nil, found("fabric-provider-mismatch", "%s offers %s, and its peer %s",
		n.Machine.Name(), strings.Join(mine.Providers, " or "), sanitize.Text(strings.Join(theirs.Providers, " or ")))
}

// allowedHub returns the hub of a choice. One that runs on sockets or on a software device needs the consent of both ends.
func (n *node) allowedHub(ctx context.Context, m transport.Meeting, c *choice) (*hub, error) {
	software := transport.Software{Named: n.Devices != nil}
	if c.sockets {
		software.What = fmt.Sprintf("libfabric's provider %s on %s", c.name, n.Machine.Name())
		software.Named = traitsOf(n.Provider).sockets
	} else if n.isSoftware(c.rails[0]) {
		software.What = fmt.Sprintf("the software device %s on %s", deviceOf(c.rails[0].Domain), n.Machine.Name())
	}
	refusal, err := n.AllowSoftware(ctx, m, "fabric", software)
	if err != nil {
		return nil, err
	}
	if refusal != nil {
		return nil, *refusal
	}
	return n.hub(c)
}

// hub returns that of a choice, and opens it if it is the first to ask. A failure is not kept, since a limit may be raised.
func (n *node) hub(c *choice) (h *hub, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	key := c.name + " " + c.source
	if n.closed {
		return nil, errs.ErrClosed
	}
	if n.hubs[key] == nil {
		if len(n.hubs) >= maxSources {
			return nil, found("fabric-endpoint-limit", "the node has endpoints on %d local addresses, which is its limit", maxSources)
		}
		if h, err = n.openHub(c); err != nil {
			return nil, err
		}
		n.hubs[key] = h
	}
	return n.hubs[key], nil
}

// meet swaps ports, and makes a round trip between them.
func (p *peer) meet(ctx context.Context, m transport.Meeting) error {
	theirs, err := transport.Swap(ctx, m, p.hub.offer)
	if err != nil {
		return err
	}
	if theirs.Slot < minSlot || theirs.Rails < 1 || theirs.Rails > maxRails {
		return errors.New("the peer's endpoint is malformed")
	}
	if err := p.learn(theirs); err != nil {
		return err
	}
	// The ends take turns. A provider that makes connections would otherwise make two, and close one.
	for _, turn := range []bool{m.Dialled(), !m.Dialled()} {
		if _, err := m.Swap(ctx, nil); err != nil {
			if errors.Is(err, context.Cause(ctx)) {
				err = p.hub.unreachable(err)
			}
			return err
		}
		if !turn {
			continue
		}
		select {
		case err = <-p.knock():
		case <-ctx.Done():
			err = context.Cause(ctx)
		}
		if err != nil {
			return p.hub.unreachable(err)
		}
	}
	return nil
}

func (n *node) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	for _, h := range n.hubs {
		h.close()
	}
}
