package bench

import (
	"context"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/cmd/yonder/internal/scratch"
)

// A Session measures workloads against one `yonder serve`.
type Session struct {
	// Local, if set, replaces the buffer in reads and writes. It is GPU memory of RegionSize bytes, or a file at least that large.
	Local *yonder.Region

	node    *yonder.Node
	peer    *yonder.Peer
	loan    *scratch.Loan
	buffer  *yonder.Region
	reverse *yonder.Region // the region that the server works on with --both, and otherwise nil
}

// Open borrows a region of the given kind from the peer. Closing the node releases everything.
func Open(ctx context.Context, n *yonder.Node, p *yonder.Peer, kind scratch.Kind, both bool) (*Session, error) {
	loan, err := scratch.Borrow(ctx, p, kind, RegionSize)
	if err != nil {
		return nil, err
	}
	s := &Session{node: n, peer: p, loan: loan}
	s.buffer, err = n.Alloc(RegionSize, 0)
	if err == nil && both {
		// It is of the same kind, so that both directions take the same path.
		s.reverse, err = scratch.Make(n, kind, "", RegionSize)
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
	for _, d := range run.drivers {
		d.local = s.Local
	}
	if s.Local != nil && s.Local.Bytes() == nil { // GPU memory needs the buffer's pattern too.
		if err := s.Local.Remote().Write(ctx, s.buffer.Bytes(), 0); err != nil {
			return nil, err
		}
	}
	run.server = s.peer
	if s.reverse != nil {
		return s.measureBoth(ctx, run, reverseJob{w, m, s.reverse.Handle()})
	}
	run.hasFloor = w.Operation == Persist && w.Depth*w.Goroutines == 1
	out, err := run.measure(ctx)
	return []Result{out}, err
}
