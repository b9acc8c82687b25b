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

// A way leads to a client's plot, through one of its site's connections.
type way struct {
	slot   int
	peer   *yonder.Peer
	remote *yonder.Remote
	epoch  int // in which it was found
}

// connect makes sure of the client's ways, by dialling again if need be.
func (c *client) connect() {
	for i := 0; i < len(c.ways); c.pause() {
		if w := c.ways[i]; w.remote != nil && w.peer.Err() == nil {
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

var errUngranted = errors.New("the plot has no grant")

func (c *client) find(w *way) (err error) {
	ctx, slot := context.Background(), &c.here.peers[w.slot]
	c.here.mu.Lock()
	w.peer, w.remote, w.epoch = *slot, nil, c.sim.epoch
	c.here.mu.Unlock()
	if w.peer == nil || w.peer.Err() != nil {
		c.dialling = true
		w.peer, err = c.here.node.Dial(ctx, c.there.addr)
		c.dialling = false
		if err != nil {
			return err
		}
		c.here.mu.Lock()
		*slot = w.peer
		c.here.mu.Unlock()
		c.pause()
	}
	p, granted := c.plot, c.plot.granted()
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
	stale := c.plot.stale.Handle()
	earlier := node.Unbox(c.plot.stale).Handle().Node != node.Unbox(peer).Session.Node()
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
	c.plot.revoke()
	if c.plot.changedAfterClose() {
		c.failf("the memory changed after Close")
	}
	rights := yonder.Read | yonder.Write | yonder.Atomic
	if c.random.IntN(4) == 0 {
		rights &^= []yonder.Access{yonder.Read, yonder.Write, yonder.Atomic, yonder.Write | yonder.Atomic}[c.random.IntN(4)]
	}
	for _, w := range c.ways {
		w.remote = nil
	}
	if err := c.plot.regrant(rights); errors.Is(err, yonder.ErrClosed) && c.sim.epoch%2 == 1 {
		time.Sleep(simTimeout / 50)
	} else if err != nil {
		c.failf("%v", err)
	}
}
