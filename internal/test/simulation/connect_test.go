package simulation

import (
	"context"
	"errors"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/engine/queue"
	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A route leads to a client's area, through one of its host's connections.
type route struct {
	slot   int
	peer   *yonder.Peer
	remote *yonder.Remote
	epoch  int // in which it was found
}

// connect returns once each of the client's routes works. It dials again where needed.
func (c *client) connect() {
	for i := 0; i < len(c.routes); c.pause() {
		if w := c.routes[i]; w.remote != nil && w.peer.Err() == nil {
			i++
		} else if err := c.find(w); errors.Is(err, errUngranted) {
			c.regrant()
			i = 0
		} else if err != nil {
			if !c.sim.faulty && c.sim.epoch == 0 || errors.Is(err, yonder.ErrUnauthorized) {
				c.failf("nothing explains %v", err)
			}
			time.Sleep(simTimeout / 50)
		}
	}
}

var errUngranted = errors.New("the area has no grant")

func (c *client) find(w *route) (err error) {
	ctx := context.Background()
	slot := &c.home.peers[w.slot]
	c.home.mu.Lock()
	w.peer = *slot
	w.remote = nil
	w.epoch = c.sim.epoch
	c.home.mu.Unlock()
	if w.peer == nil || w.peer.Err() != nil {
		c.dialing = true
		w.peer, err = c.home.node.Dial(ctx, c.owner.addr)
		c.dialing = false
		if err != nil {
			return err
		}
		c.home.mu.Lock()
		*slot = w.peer
		c.home.mu.Unlock()
		c.pause()
	}
	p := c.area
	granted := p.granted()
	switch n := c.random.IntN(4); {
	case n == 0 && p.stale != nil:
		return c.attachStale(w.peer)
	case n < 2 && p.grant != nil:
		if w.remote, err = w.peer.Attach(ctx, p.grant.Handle()); err == nil {
			c.sim.count("attached by handle")
		}
	default:
		w.remote, err = w.peer.Lookup(ctx, p.name)
	}
	switch {
	case (errors.Is(err, yonder.ErrNotFound) || errors.Is(err, yonder.ErrRevoked)) && !p.granted():
		return errUngranted
	case err != nil:
		return err
	case !granted:
		c.failf("it has found a region that was closed")
	}
	if t := &node.Unbox(w.remote).Target; t.Router.Route(queue.Request{Kind: wire.Read}).Via != queue.ViaShortcut && c.random.IntN(3) == 0 {
		t.Access, t.Size = access.All, 4*t.Size // This leaves mistakes for the owner to find.
		t.Open()
	}
	return nil
}

func (c *client) attachStale(peer *yonder.Peer) error {
	stale := c.area.stale.Handle()
	earlier := node.Unbox(c.area.stale).Handle().Node != node.Unbox(peer).Session.Node()
	switch _, err := peer.Attach(context.Background(), stale); {
	case err == nil || errors.Is(err, yonder.ErrRevoked) && errors.Is(err, yonder.ErrNotFound) != earlier:
		c.failf("a stale handle gave %v", err)
	case !errors.Is(err, yonder.ErrRevoked):
		return err
	case earlier:
		c.sim.count("handle from an earlier run")
	default:
		c.sim.count("handle of a closed region")
	}
	return nil
}

// regrant gives the client a new grant, at times with too few rights.
func (c *client) regrant() {
	c.area.revoke()
	if c.area.changedAfterClose() {
		c.failf("the memory changed after Close")
	}
	rights := yonder.Read | yonder.Write | yonder.Atomic
	if c.random.IntN(4) == 0 {
		rights &^= []yonder.Access{yonder.Read, yonder.Write, yonder.Atomic, yonder.Write | yonder.Atomic}[c.random.IntN(4)]
	}
	for _, w := range c.routes {
		w.remote = nil
	}
	if err := c.area.regrant(rights); errors.Is(err, yonder.ErrClosed) && c.sim.epoch%2 == 1 {
		time.Sleep(simTimeout / 50)
	} else if err != nil {
		c.failf("%v", err)
	}
}
