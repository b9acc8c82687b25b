package simulation

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// judge checks a round's outcomes against the contract, and the memory against the model.
func (c *client) judge(hadMoved bool) {
	failedBefore := slices.ContainsFunc(c.actions, func(a *action) bool { return a.err != nil && !a.after })
	ownersGPU, localGPU := c.plot.gpu.hasFailed(), c.localGPU.hasFailed()
	renew := c.plot.rights != c.plot.allRights() && c.random.IntN(2) == 0
	for _, a := range c.actions {
		is := func(kind error) bool { return errors.Is(a.err, kind) }
		restarted, skips := c.sim.restartedSince(a.epoch), a.after && failedBefore
		outcome := "ok"
		switch i := slices.IndexFunc(a.mistakes, is); {
		case i >= 0:
			outcome = map[error]string{yonder.ErrBounds: "out of bounds", yonder.ErrMisaligned: "misaligned", yonder.ErrAccess: "denied", yonder.ErrNotDurable: "not durable"}[a.mistakes[i]]
		case is(yonder.ErrClosed) && a.local != nil && c.localClosed:
			outcome = "closed"
		case (is(yonder.ErrPeerLost) || is(yonder.ErrClosed)) && restarted:
			outcome = "ended by a restart"
			c.sim.cutShort(a)
		case is(yonder.ErrSkipped) && skips:
			outcome = "skipped"
		case skips:
			c.failf("a %v that was ordered after a failure gave %v", a.kind, a.err)
		case a.err == nil && a.mistakes == nil:
		case is(context.DeadlineExceeded):
			outcome = "cancelled"
		case is(yonder.ErrPeerLost) && c.sim.faulty:
			outcome = "lost"
		case is(yonder.ErrRevoked) && !c.plot.granted():
			outcome, renew = "revoked", true
		case is(yonder.ErrStorage) && a.kind == wire.Persist && c.plot.disk != nil && (c.plot.disk.hasFailed() || restarted):
			outcome = "failed by the disk"
		case is(yonder.ErrStorage) && (ownersGPU || localGPU && a.local != nil):
			outcome = "failed by a GPU"
		case is(yonder.ErrBounds) && c.unchecked(a) && (ownersGPU || localGPU || !c.plot.granted() || a.peer.Err() != nil):
			outcome = "failed with a mistake" // A batch has one error.
		default:
			c.failf("a %v with the mistakes %q gave %v, which nothing explains", a.kind, a.mistakes, a.err)
		}
		c.sim.record(outcome, c.id, a.off)
		c.sim.count(outcome)
		c.sim.account(node.Unbox(a.peer).Node, a.kind, a.n, a.err)
		for _, sort := range c.sorts(a, hadMoved) {
			c.sim.count(sort + " " + outcome)
		}
	}
	if err := c.model.apply(c.actions, c.sim.count); err != nil {
		c.failf("%v", err)
	}
	if renew {
		c.regrant()
	}
}

// sorts returns what an action is counted as.
func (c *client) sorts(a *action, hadMoved bool) []string {
	sorts := []string{a.kind.String()}
	if a.kind.IsMessage() {
		return sorts
	}
	path, moving := a.remote.Path(), a.way == c.ways[0] && !hadMoved && a.moved()
	for sort, is := range map[string]bool{
		"blocking persist":       a.kind == wire.Persist && a.op == 0,
		"striped":                a.n > 1<<20 && path.Stripes > 1 && a.kind != wire.Persist,
		"native":                 a.kind == wire.Write && path.Write == yonder.Native,
		"local region":           a.local != nil && c.localGPU == nil,
		"local GPU":              a.local != nil && c.localGPU != nil,
		"owner's GPU":            c.plot.gpu != nil,
		"unchecked":              c.unchecked(a),
		"under way at a restart": a.begunIn%2 == 0 && c.sim.epoch > a.begunIn,
		"after a restart":        a.epoch > 0,
		"moving to streams":      moving && path.Copies == 0,
		"moving to the tunnel":   moving && path.Copies > 0,
	} {
		if is {
			sorts = append(sorts, sort)
		}
	}
	return sorts
}

// unchecked reports whether it is left to the owner to find an action's mistakes.
func (c *client) unchecked(a *action) bool {
	return !a.kind.IsMessage() && a.remote.Size() > int64(len(c.plot.cells)) && a.off >= 0
}

func (w *way) moved() bool {
	return slices.ContainsFunc(w.remote.Path().Refusals, func(r yonder.Refusal) bool { return r.ID == linkFailure.ID })
}

// finish makes the checks that have to wait until nothing is in flight.
func (c *client) finish() {
	if c.plot.changedAfterClose() {
		c.failf("the memory changed after Close")
	}
	if err := c.model.apply(nil, c.sim.count); err != nil {
		c.failf("in the end, %v", err)
	}
	for _, r := range c.returned {
		if !bytes.Equal(r[0], r[1]) {
			c.failf("a destination was written to after its wait, or its region's Close, had returned")
		}
	}
	c.checkLetters()
}
