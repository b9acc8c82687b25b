package bench

import (
	"context"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/scratch"
)

// A Session measures workloads against one `yonder serve`.
type Session struct {
	// Local, if set, takes the buffer's place in reads and writes: a GPU's region of RegionSize, or a file of at least that.
	Local *yonder.Region

	node   *yonder.Node
	peer   *yonder.Peer
	loan   *scratch.Loan
	buffer *yonder.Region
	mirror *yonder.Region // that the server works on; nil for one direction
}

// Open borrows a region of the kind from the peer. All is released when the node closes.
func Open(ctx context.Context, n *yonder.Node, p *yonder.Peer, kind scratch.Kind, both bool) (s *Session, err error) {
	s = &Session{node: n, peer: p}
	if s.loan, err = scratch.Borrow(ctx, p, kind, RegionSize); err != nil {
		return nil, err
	}
	if s.buffer, err = n.Alloc(RegionSize, 0); err == nil && both {
		// Of the same kind, so that both directions take the same path.
		s.mirror, err = scratch.Make(n, kind, "", RegionSize)
	}
	return s, err
}

// Path returns the path to the borrowed region.
func (s *Session) Path() yonder.Path {
	if s.Local != nil {
		return s.loan.PathWith(s.Local)
	}
	return s.loan.Path()
}

// Measure returns a result for each direction.
func (s *Session) Measure(ctx context.Context, w Workload, m Method) ([]Result, error) {
	if err := prepare(ctx, s.loan.Remote, s.buffer.Bytes()); err != nil {
		return nil, err
	}
	run := newRun(s.node, s.loan.Remote, s.buffer.Bytes(), w, m)
	if err := run.useLocal(ctx, s.Local); err != nil {
		return nil, err
	}
	targetCPU := func() (time.Duration, error) { return scratch.CPU(ctx, s.peer) }
	if s.mirror == nil {
		if w.Operation == Persist && w.Depth*w.Goroutines == 1 {
			run.localSync = func() (time.Duration, error) { return scratch.LocalSync(ctx, s.peer, int64(w.Size), m.SampleTime) }
		}
		out, err := run.measure(ctx, targetCPU)
		return []Result{out}, err
	}
	return s.measureBoth(ctx, run, job{w, m, s.mirror.Handle()}, targetCPU)
}
