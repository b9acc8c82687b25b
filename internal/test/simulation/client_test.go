package simulation

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A client works on a plot of the other site's memory that is all its own, and so can predict it.
type client struct {
	sim         *simulation
	id          int
	random      *rand.Rand
	here, there *site
	plot        *plot
	ways        []*way
	model       *model
	dialling    bool

	// The round that is under way, and the local region that some of its transfers use.
	mu          sync.Mutex // for the buffers, since closeLocal wakes the client
	actions     []*action
	local       *yonder.Region
	localGPU    *gpu
	localClosed bool
	hurried     bool // its waits are many and short

	returned [][2][]byte // destinations that are the client's again, and what they held then
	sent     []*letter
	received []*letter
}

func newClient(s *simulation, id int, here, there *site) *client {
	c := &client{sim: s, id: id, random: s.fork(), here: here, there: there, plot: there.plots[id/2], ways: []*way{{slot: id / 4}}}
	if c.random.IntN(4) == 0 {
		c.ways = append(c.ways, &way{slot: 1 - id/4})
	}
	c.model = newModel(c.plot.cells)
	c.regrant()
	return c
}

func (c *client) pause() { c.sim.pause(c.id) }

func (c *client) failf(format string, args ...any) {
	c.sim.fail(fmt.Sprintf("client %d: %s", c.id, fmt.Sprintf(format, args...)))
}

func (c *client) work() {
	c.pause()
	q := c.here.node.NewQueue()
	for range 12 {
		c.connect()
		c.hurried = c.random.IntN(10) == 0
		moved := c.ways[0].moved()
		if c.random.IntN(4) == 0 || len(c.plot.cells) > 1<<20 && c.random.IntN(3) == 0 {
			c.actions = c.plan(1, false, true)
			c.call(c.actions[0])
		} else {
			some := func() int { return 1 + c.random.IntN([]int{2, 14, 14}[c.random.IntN(3)]) }
			c.actions = slices.Concat(c.plan(some(), false, false), c.plan(min(c.random.IntN(3), 1)*some(), true, false))
			c.openLocal()
			c.post(q)
			c.wait(q)
		}
		c.judge(moved)
		c.closeLocal()
		c.local, c.localGPU, c.localClosed = nil, nil, false
	}
	if err := q.Close(); err != nil {
		c.failf("%v", err)
	}
	c.sim.mu.Lock()
	defer c.sim.mu.Unlock()
	c.sim.running--
}

// openLocal may move some of the round's buffers into a region, on the heap or on a GPU.
func (c *client) openLocal() {
	var cells []byte
	var users []*action
	if c.random.IntN(2) == 0 {
		return
	}
	for _, a := range c.actions {
		if (a.kind == wire.Read || a.kind == wire.Write) && c.random.IntN(4) > 0 {
			a.localOff, cells, users = len(cells), append(cells, a.buf...), append(users, a)
		}
	}
	m := memory.Borrow(cells)
	if users == nil {
		return
	} else if c.random.IntN(2) == 0 {
		c.localGPU = &gpu{stages: &c.sim.stages, cells: cells, delay: upTo(c.random, 100*time.Microsecond)}
		m = c.localGPU.allocation()
	}
	if c.local, _ = c.here.offer(m, 0); c.local != nil { // or else the node is closed
		for _, a := range users {
			a.local, a.buf = c.local, cells[a.localOff:][:a.n]
		}
	}
}

// closeLocal may come at any point of a round.
func (c *client) closeLocal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.local == nil || c.localClosed {
		return
	}
	c.localClosed = true
	c.local.Close()
	for _, a := range c.actions {
		if a.local != nil {
			c.reclaim(a)
		}
	}
}

// context returns one that may end at any point of an operation.
func (c *client) context() (context.Context, context.CancelFunc) {
	if c.hurried {
		return context.WithTimeout(context.Background(), upTo(c.random, 20*time.Microsecond))
	} else if c.random.IntN(3) > 0 {
		return context.WithCancel(context.Background())
	}
	return context.WithTimeout(context.Background(), time.Duration(c.random.Int64N(1<<c.random.IntN(23))))
}

func (c *client) call(a *action) {
	ctx, cancel := c.context()
	defer cancel()
	a.begunIn = c.sim.epoch
	if a.kind.IsMessage() {
		c.send(ctx, a)
	} else {
		a.call(ctx)
	}
	c.reclaim(a)
	c.pause()
}

func (c *client) post(q *yonder.Queue) {
	for i, a := range c.actions {
		if a.kind == wire.Send {
			c.number(a)
		} else if a.after && !c.actions[i-1].after && a.kind != wire.Persist {
			q.Fence()
		}
		a.begunIn, a.op = c.sim.epoch, a.post(q)
		switch c.random.IntN(20) {
		case 0:
			q.Flush()
		case 1:
			time.Sleep(upTo(c.random, time.Millisecond))
		case 2:
			<-q.Ready()
		}
		c.pause()
	}
}

// wait waits for the round, a part at a time.
func (c *client) wait(q *yonder.Queue) {
	for actions := c.actions; len(actions) > 0; c.pause() {
		n := min(1+c.random.IntN(2*len(actions)), len(actions))
		if c.hurried {
			n = min(n, 3)
		}
		ctx, cancel := c.context()
		err := q.WaitFor(ctx, actions[n-1].op)
		cancel()
		errs := []error{err}
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			errs = joined.Unwrap()
		}
		for _, err := range errs {
			failed, _ := errors.AsType[*yonder.OpError](err)
			if i := slices.IndexFunc(actions[:n], func(a *action) bool { return failed != nil && a.op == failed.Op && a.err == nil }); i >= 0 {
				actions[i].err = failed
			} else if err != nil {
				c.failf("a wait reported what it should not: %v", err)
			}
		}
		c.mu.Lock()
		for _, a := range actions[:n] {
			c.reclaim(a)
		}
		c.mu.Unlock()
		actions = actions[n:]
	}
}

// reclaim uses a buffer as its owner now may, so that any further use by Yonder will show. After a Persist it cuts the power.
func (c *client) reclaim(a *action) {
	switch {
	case a.kind == wire.Read:
		c.returned = append(c.returned, [2][]byte{a.buf, bytes.Clone(a.buf)})
	case a.kind != wire.Persist:
		clear(a.buf)
	case a.err == nil && a.mistakes == nil:
		a.buf = c.plot.disk.afterPowerCut(c.plot.base+a.off, a.n)
	}
}
