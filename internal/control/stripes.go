package control

import (
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// maxStripes returns how many bulk lanes this end allows. Within a host no network
// limits the rate of one connection, so further ones would only cost more.
func (s *Session) maxStripes() int {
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
func (s *Session) wantStripes() { signal(s.stripesWanted) }

// addStripes opens the further bulk lanes. Both ends run it at once.
func (s *Session) addStripes() {
	p := *s.path.Load()
	more := min(s.maxStripes(), max(s.peerHello.Stripes, 1)) - 1
	if more < 1 || p.conn.AddStripes == nil || s.ctx.Err() != nil {
		return
	}
	s.conn.sendNote(wire.Note{Widen: true})
	ctx, cancel := s.trialContext(s.ctx)
	defer cancel()
	m := &negotiation{Session: s}
	streams, err := p.conn.AddStripes(ctx, m, 2*more)
	err = m.agree(err)
	if err == nil {
		p.conn.Streams = append(p.conn.Streams, streams...)
		p.engine.AddLanes(streams)
		p.Stripes += more
	} else {
		for _, stream := range streams {
			stream.Close()
		}
		s.addRefusal(&p, diag.Refusal{Path: "striping", Finding: diag.Of(err)})
		s.endpoint.Log.Warn("large transfers stay on one connection", "peer", s.Addr, "cause", err)
	}
	s.path.Store(&p)
}
