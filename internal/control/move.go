package control

import (
	"context"
	"errors"
	"slices"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// move takes a session whose transport has failed to the next one that connects,
// or ends it. It runs at both ends at once, as a trial does.
//
// The engine lives on, so that no request is lost or repeated. So does the failed
// transport's shortcut, which hands its work to the engine.
func (s *Session) move(cause diag.Finding) {
	p := *s.path.Load()
	p.Refusals = append(slices.Clip(p.Refusals), diag.Refusal{Path: p.Transport, Finding: cause})
	s.endpoint.Ledger.Fallback(p.Refusals[len(p.Refusals)-1])
	for _, t := range p.untried {
		if s.permit(t) != nil {
			continue
		}
		err := s.moveTo(t, &p)
		if err == nil {
			s.endpoint.Log.Warn("traffic has moved to another path", "peer", s.Addr, "transport", t.Name, "cause", cause)
			s.sheet.Use(t.Name)
			s.path.Store(&p)
			return
		}
		p.Refusals = append(p.Refusals, diag.Refusal{Path: t.Name, Finding: diag.Of(err)})
	}
	// Both ends know the cause before either hangs up, which would otherwise pass for it.
	err := errs.Errorf(errs.ErrPeerLost, "peer lost: %s has failed, and no other transport reaches it: %w", p.Transport, cause)
	s.stranded.Store(&err)
	_ = (&meeting{Session: s}).conclude(nil)
	s.end(err)
}

func (s *Session) moveTo(t transport.Transport, p *path) error {
	ctx, cancel := s.trialContext(s.ctx)
	defer cancel()
	m := &meeting{Session: s, id: t.ID}
	conn, err := t.Connect(ctx, m)
	if err == nil && conn.Shortcut != nil {
		err = errors.New("a session can move only to a transport that has no shortcut")
	}
	if err = m.conclude(err); err == nil && conn.Streams != nil {
		err = p.engine.Move(conn.Streams, func() error { return m.conclude(nil) })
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
		conn.Close() // A tunnel, and the failed channel is in the control connection already.
	}
	p.conn = &transport.Conn{Streams: conn.Streams, Widen: conn.Widen, Channel: p.conn.Channel, Shortcut: p.conn.Shortcut}
	p.Transport, p.Device, p.Encrypted = t.Name, conn.Device, conn.Encrypted
	return nil
}

// trialContext limits one attempt to connect.
func (s *Session) trialContext(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := s.endpoint.Timeout / 2
	return context.WithTimeoutCause(ctx, limit, errors.New("no round trip within "+limit.String()))
}
