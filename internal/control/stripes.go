package control

import (
	"slices"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// stripes returns how many bulk lanes this end allows. Within a host nothing
// caps a connection, and several only cost more.
func (s *Session) stripes() int {
	switch {
	case s.endpoint.Stripes != 0:
		return s.endpoint.Stripes
	case s.looksLocal():
		return 1
	}
	return 4
}

// wantStripes asks for more bulk lanes. Most peers never move enough to need
// them, so they are opened on demand, once, when either end asks.
func (s *Session) wantStripes() {
	if !s.stripesWanted.Load() && !s.stripesWanted.Swap(true) {
		close(s.widen)
	}
}

// addStripes runs at both ends at once, as a trial does.
func (s *Session) addStripes() {
	e, p := s.endpoint, *s.path.Load()
	more := min(s.stripes(), max(s.hello.Stripes, 1)) - 1
	if more < 1 || p.conn.Widen == nil || s.ctx.Err() != nil {
		return
	}
	s.line.note(wire.Note{Widen: true})
	ctx, cancel := s.trialContext(s.ctx)
	defer cancel()
	m := &meeting{Session: s}
	streams, err := p.conn.Widen(ctx, m, 2*more)
	if err = m.conclude(err); err == nil {
		p.conn.Streams = append(p.conn.Streams, streams...)
		p.engine.AddLanes(streams)
		p.Stripes += more
	} else {
		for _, stream := range streams {
			stream.Close()
		}
		p.Refusals = append(slices.Clip(p.Refusals), diag.Refusal{Path: "striping", Finding: diag.Of(err)})
		e.Ledger.Fallback(p.Refusals[len(p.Refusals)-1])
		e.Log.Warn("large transfers stay on one connection", "peer", s.Addr, "cause", err)
	}
	s.path.Store(&p)
}
