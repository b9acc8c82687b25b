package control

import (
	"errors"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// failOver moves a session whose transport has failed to the next transport that connects,
// or ends the session if none does. Both ends run it at once.
//
// The session keeps its engine, so that no request is lost or repeated. It also keeps the
// failed transport's shortcut, which now hands its work to the engine.
func (s *Session) failOver(cause diag.Finding) {
	p := *s.path.Load()
	s.addRefusal(&p, diag.Refusal{Path: p.Transport, Finding: cause})
	for _, t := range p.untried {
		if s.checkAllowed(t) != nil {
			continue
		}
		err := s.failOverTo(t, &p)
		if err == nil {
			s.endpoint.Log.Warn("traffic has moved to another path", "peer", s.Addr, "transport", t.Name, "cause", cause)
			s.counters.SetTransport(t.Name)
			s.path.Store(&p)
			return
		}
		p.Refusals = append(p.Refusals, diag.Refusal{Path: t.Name, Finding: diag.Of(err)})
	}
	// Both ends record the cause before either hangs up. Otherwise one would report the hang-up as the cause.
	err := errs.Errorf(errs.ErrPeerLost, "peer lost: %s has failed, and no other transport reaches it: %w", p.Transport, cause)
	s.noPathLeft.Store(&err)
	_ = s.barrier()
	s.end(err)
}

// failOverTo connects t, moves the engine onto it, and updates p.
func (s *Session) failOverTo(t transport.Transport, p *path) error {
	ctx, cancel := s.trialContext(s.ctx)
	defer cancel()
	m := &negotiation{Session: s, id: t.ID}
	conn, err := t.Connect(ctx, m)
	if err == nil && conn.Shortcut != nil {
		err = errors.New("a session can move only to a transport that has no shortcut")
	}
	err = m.agree(err)
	if err == nil && conn.Streams != nil {
		err = p.engine.Move(conn.Streams, func() error { return m.agree(nil) })
	}
	if err != nil {
		if conn != nil {
			conn.Close()
		}
		return err
	}
	if conn.Streams != nil {
		p.Copies = conn.Copies
	} else {
		conn.Close() // It is a tunnel, and the failed transport already sends through the control connection.
	}
	p.conn = &transport.Conn{Streams: conn.Streams, AddStripes: conn.AddStripes, Channel: p.conn.Channel, Shortcut: p.conn.Shortcut}
	p.Transport = t.Name
	p.Device = conn.Device
	p.Encrypted = conn.Encrypted
	return nil
}
