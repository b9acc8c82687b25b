package yonder

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// A site is a node, and its two connections to the other, which its clients share.
type site struct {
	node  *Node
	mu    sync.Mutex
	peers [2]*Peer
}

// A client works on a piece of the other node's memory that is all its own, and so can predict it.
type client struct {
	sim         *simulation
	id          int
	random      *rand.Rand
	here, there *site
	model       *model

	whole, grant *Region
	atRevocation []byte // the memory when the grant was closed, or nil while it is open
	peer         *Peer
	remote       *Remote

	returned [][2][]byte // destinations that are the client's again, and what they held then
	sent     []error     // the outcome of each message
	received []int
}

// An action is one operation, and its outcome.
type action struct {
	kind  string
	off   int
	buf   []byte // given to Yonder
	data  []byte // what a write holds
	old   uint64
	op    Op
	after bool // the fence
	err   error
}

func newClient(s *simulation, id int, here, there *site) *client {
	c := &client{sim: s, id: id, random: rand.New(rand.NewPCG(s.random.Uint64(), 0)), here: here, there: there}
	size := 200 << 10
	if c.random.IntN(12) == 0 {
		size = 2500 << 10 // Enough for an operation to go in pieces.
	}
	c.model = newModel(make([]byte, size))
	c.whole, _ = there.node.Register(c.model.actual, Read|Write|Atomic)
	c.regrant()
	return c
}

func (c *client) failf(format string, args ...any) {
	c.sim.fail(fmt.Sprintf("client %d: %s", c.id, fmt.Sprintf(format, args...)))
}

func (c *client) revoke() {
	if c.atRevocation == nil {
		c.grant.Close()
		c.atRevocation = bytes.Clone(c.model.actual)
	}
}

func (c *client) checkRevocation() {
	if c.atRevocation != nil && !bytes.Equal(c.atRevocation, c.model.actual) {
		c.failf("the memory changed after Close")
	}
}

func (c *client) regrant() {
	c.checkRevocation()
	c.grant, _ = c.whole.Grant(0, c.whole.Size(), Read|Write|Atomic)
	c.atRevocation, c.remote = nil, nil
	if err := c.grant.Publish(fmt.Sprint(c.id)); err != nil {
		c.failf("%v", err)
	}
}

// connect makes sure of a Remote, by dialling again if need be.
func (c *client) connect() {
	for slot := &c.here.peers[c.id/4]; c.remote == nil || c.peer.Err() != nil; c.sim.pause(c.id) {
		var err error
		c.here.mu.Lock()
		c.peer, c.remote = *slot, nil
		c.here.mu.Unlock()
		if c.peer == nil || c.peer.Err() != nil {
			c.peer, err = c.here.node.Dial(context.Background(), c.there.node.Addr())
			c.here.mu.Lock()
			*slot = c.peer
			c.here.mu.Unlock()
		}
		if err == nil {
			c.remote, err = c.peer.Lookup(context.Background(), fmt.Sprint(c.id))
		}
		if errors.Is(err, ErrNotFound) && c.atRevocation != nil {
			c.regrant()
		} else if err != nil && !c.sim.faulty {
			c.failf("%v", err)
		}
	}
}

func (c *client) work() {
	q := c.here.node.NewQueue()
	for range 12 {
		c.sim.pause(c.id)
		c.connect()
		var actions []*action
		if c.random.IntN(4) == 0 || len(c.model.actual) > 1<<20 && c.random.IntN(2) == 0 {
			actions = c.plan(1, false)
			c.call(actions[0])
		} else {
			actions = slices.Concat(c.plan(1+c.random.IntN(14), false), c.plan(c.random.IntN(2)*c.random.IntN(14), true))
			c.post(q, actions)
		}
		c.judge(actions)
	}
	if err := q.Close(); err != nil {
		c.failf("%v", err)
	}
	c.sim.mu.Lock()
	defer c.sim.mu.Unlock()
	c.sim.running--
}

// plan returns n actions that do not overlap. A message comes only where it is the fence.
func (c *client) plan(n int, after bool) (actions []*action) {
	sizes := []int{8, 1 + c.random.IntN(1100), 1 + c.random.IntN(9000), 1 + c.random.IntN(len(c.model.actual))}
	for i := range n {
		room := (len(c.model.actual) - 8) / n
		a := &action{kind: []string{"read", "write", "write", "add"}[c.random.IntN(4)], after: after}
		size := min(sizes[c.random.IntN(len(sizes))], room)
		if room > 2<<20 && c.random.IntN(3) > 0 {
			size = room - c.random.IntN(1<<20)
		}
		a.off, a.buf = 8+i*room+c.random.IntN(room-size+1), make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(c.random.Uint32()), byte(c.random.Uint32())}).Read(a.buf)
		if i == 0 && (after || n == 1) && c.random.IntN(3) == 0 {
			a.kind, a.buf = "send", make([]byte, 8+min(size, 1<<20-8))
		}
		a.data = bytes.Clone(a.buf)
		actions = append(actions, a)
	}
	return actions
}

func (c *client) number(a *action) {
	binary.LittleEndian.PutUint64(a.buf, uint64(c.id)<<32|uint64(len(c.sent)))
	a.off, c.sent = len(c.sent), append(c.sent, nil)
}

// context returns one that may end at any point of an operation.
func (c *client) context() (context.Context, context.CancelFunc) {
	if c.random.IntN(3) > 0 {
		return context.WithCancel(context.Background())
	}
	return context.WithTimeout(context.Background(), time.Duration(c.random.Int64N(1<<c.random.IntN(23))))
}

func (c *client) call(a *action) {
	ctx, cancel := c.context()
	defer cancel()
	switch a.kind {
	case "read":
		a.err = c.remote.Read(ctx, a.buf, int64(a.off))
	case "write":
		a.err = c.remote.Write(ctx, a.buf, int64(a.off))
	case "add":
		a.old, a.err = c.remote.FetchAdd(ctx, 0, 1)
	case "send":
		c.number(a)
		a.err = c.peer.Send(ctx, a.buf)
	}
	c.reclaim(a)
}

func (c *client) post(q *Queue, actions []*action) {
	for i, a := range actions {
		if a.after && !actions[i-1].after && a.kind != "send" {
			q.Fence()
		}
		switch a.kind {
		case "read":
			a.op = q.Read(c.remote, a.buf, int64(a.off))
		case "write":
			a.op = q.Write(c.remote, a.buf, int64(a.off))
		case "add":
			a.op = q.FetchAdd(c.remote, 0, 1, &a.old)
		case "send":
			c.number(a)
			a.op = q.Send(c.peer, a.buf)
		}
		switch c.random.IntN(20) {
		case 0:
			q.Flush()
		case 1:
			time.Sleep(time.Duration(c.random.IntN(1e6)))
		case 2:
			<-q.Ready()
		}
		c.sim.pause(c.id)
	}
	for len(actions) > 0 {
		n := min(1+c.random.IntN(2*len(actions)), len(actions))
		ctx, cancel := c.context()
		err := q.WaitFor(ctx, actions[n-1].op)
		cancel()
		errs := []error{err}
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			errs = joined.Unwrap()
		}
		for _, err := range errs {
			failed, _ := errors.AsType[*OpError](err)
			if i := slices.IndexFunc(actions[:n], func(a *action) bool { return failed != nil && a.op == failed.Op && a.err == nil }); i >= 0 {
				actions[i].err = failed
			} else if err != nil {
				c.failf("a wait reported what it should not: %v", err)
			}
		}
		for _, a := range actions[:n] {
			c.reclaim(a)
		}
		actions = actions[n:]
		c.sim.pause(c.id)
	}
}

// reclaim uses a buffer as its owner now may, so that any further use by Yonder will show.
func (c *client) reclaim(a *action) {
	if a.kind == "read" {
		c.returned = append(c.returned, [2][]byte{a.buf, bytes.Clone(a.buf)})
	} else {
		clear(a.buf)
	}
}

// judge checks the outcomes against the contract, and the memory against the model.
func (c *client) judge(actions []*action) {
	failedBefore := slices.ContainsFunc(actions, func(a *action) bool { return a.err != nil && !a.after })
	revoked := false
	for _, a := range actions {
		outcome := "ok"
		switch {
		case a.err == nil:
		case errors.Is(a.err, context.DeadlineExceeded):
			outcome = "cancelled"
		case errors.Is(a.err, ErrPeerLost) && c.sim.faulty:
			outcome = "lost"
		case errors.Is(a.err, ErrRevoked) && c.atRevocation != nil:
			outcome, revoked = "revoked", true
		case errors.Is(a.err, ErrSkipped) && a.after && failedBefore:
			outcome = "skipped"
		default:
			c.failf("nothing explains %v", a.err)
		}
		if a.after && failedBefore && outcome != "skipped" {
			c.failf("a %s that was ordered after a failure was %s", a.kind, outcome)
		}
		if c.sim.count(outcome); len(a.buf) > 1<<20 && c.remote.Path().Stripes > 1 {
			c.sim.count("striped and " + outcome)
		}
		c.sim.record(outcome, c.id, a.off)
		if a.kind == "send" {
			c.sent[a.off] = a.err
		}
	}
	if err := c.model.apply(actions, c.sim.count); err != nil {
		c.failf("%v", err)
	}
	if revoked {
		c.regrant()
	}
}

// receive takes a node's messages, when the simulation lets it.
func (s *simulation) receive(id int, n *Node) {
	for {
		m, err := n.Receive(context.Background())
		if err != nil {
			return
		}
		word := binary.LittleEndian.Uint64(m.Data)
		c := s.clients[word>>32]
		c.received = append(c.received, int(uint32(word)))
		s.pause(id)
	}
}

func (c *client) finish() {
	c.checkRevocation()
	if err := c.model.apply(nil, c.sim.count); err != nil {
		c.failf("in the end, %v", err)
	}
	for _, r := range c.returned {
		if !bytes.Equal(r[0], r[1]) {
			c.failf("a destination was written to after its wait had returned")
		}
	}
	if !slices.IsSorted(c.received) || len(slices.Compact(slices.Clone(c.received))) != len(c.received) {
		c.failf("messages came twice or out of order: %v", c.received)
	}
	for n, err := range c.sent {
		if slices.Contains(c.received, n) != (err == nil) && !errors.Is(err, ErrUncertain) {
			c.failf("message %d gave %v, and these came: %v", n, err, c.received)
		}
	}
}
