package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// A path is the transport that a session uses, and the engine on it.
type path struct {
	diag.Path
	conn    *transport.Conn
	engine  *engine.Engine
	intact  context.Context // ends when the engine breaks
	broke   context.CancelCauseFunc
	untried []transport.Transport // that it may move to
}

func (p *path) close(cause error) {
	p.broke(cause)
	p.engine.Close(cause)
	p.conn.Close()
}

// describePath returns the session's own path as it is now.
func (s *Session) describePath() diag.Path {
	now := s.path.Load()
	p := now.Path
	p.Refusals = slices.Clone(p.Refusals)
	if now.conn.Describe != nil {
		now.conn.Describe(&p)
	}
	s.plaintextRefused(&p)
	return p
}

func (s *Session) shortcut() transport.Shortcut {
	if p := s.path.Load(); p != nil {
		return p.conn.Shortcut
	}
	return nil
}

// choosePath tries the transports in the dialler's order, in step with the
// peer, and keeps the first on which both ends have made a round trip. One that
// is in doubt must also be faster than the next.
func (s *Session) choosePath() error {
	e := s.endpoint
	// A peer that sends heartbeats and nothing else must not hold a session for ever.
	stuck := time.AfterFunc(e.Timeout*time.Duration(len(e.Transports)+1), func() {
		s.lose(errors.New("it does not finish the trial of a path"))
	})
	defer stuck.Stop()
	// With nothing to try, the peer may leave before it has answered.
	if slices.ContainsFunc(e.Transports, func(t transport.Transport) bool { return s.permit(t) == nil }) && !s.fence() {
		return context.Cause(s.ctx)
	}
	order := e.Transports
	if !s.dialled {
		order = slices.Clone(order)
		slices.SortStableFunc(order, func(a, b transport.Transport) int {
			return slices.Index(s.hello.Paths, a.ID) - slices.Index(s.hello.Paths, b.ID)
		})
	}
	var refusals []diag.Refusal
	var best *path
	for i, t := range order {
		p, err := s.try(t)
		if _, refused := errors.AsType[diag.Finding](err); err != nil && !refused && s.ctx.Err() != nil {
			s.path.Store(best)
			return context.Cause(s.ctx)
		}
		if err != nil {
			if r := (diag.Refusal{Path: t.Name, Finding: diag.Of(err)}); !slices.Contains(refusals, r) {
				refusals = append(refusals, r)
			}
			continue
		}
		p.Refusals, p.untried = slices.Clip(refusals), order[i+1:]
		if best != nil {
			return s.keepFaster(best, p)
		}
		best = p
		if p.conn.Doubt == nil {
			break
		}
	}
	if best == nil {
		return noPath(refusals, e.Allowed)
	}
	return s.keep(best)
}

// keep makes p the session's path, and returns once the peer has done the same.
func (s *Session) keep(p *path) error {
	s.sheet.Use(p.Transport)
	s.path.Store(p)
	context.AfterFunc(p.intact, func() { s.lose(context.Cause(p.intact)) })
	return (&meeting{Session: s}).conclude(nil)
}

var errNoPath = errors.New("no transport reaches the peer")

// noPath lists the refusals of the transports that this node allows, and wraps their findings.
func noPath(refusals []diag.Refusal, allowed []string) error {
	err, separator := errNoPath, ":"
	for _, r := range refusals {
		if slices.Contains(allowed, r.Path) {
			err, separator = fmt.Errorf("%w%s %s refused: %w", err, separator, r.Path, r.Finding), ";"
		}
	}
	return err
}

// permit says why t may not even be tried. Both ends come to the same decision.
func (s *Session) permit(t transport.Transport) error {
	disabled := func(where string) error {
		return diag.Finding{ID: "transport-disabled", Evidence: t.Name + " is not among " + where + " transports", Fix: "add it to Config.Transports or $YONDER_TRANSPORTS there"}
	}
	encrypted := func(where string) error {
		return diag.Finding{ID: "encrypt-required", Evidence: where + " sets Encrypt, and this path cannot encrypt", Fix: "leave Encrypt off if the network is trusted"}
	}
	switch e := s.endpoint; {
	case !slices.Contains(e.Allowed, t.Name):
		return disabled("this node's")
	case slices.Contains(s.hello.Disabled, t.ID):
		return disabled("the peer's")
	case !slices.Contains(s.hello.Paths, t.ID):
		return diag.Finding{ID: "transport-unknown", Evidence: "the peer's build has no " + t.Name, Fix: "upgrade the peer"}
	case e.Encrypt && !t.Confidential:
		return encrypted("this node")
	case s.hello.Encrypt && !t.Confidential:
		return encrypted("the peer")
	}
	return nil
}

// try connects t and makes a round trip on each lane. After each of the two, the ends compare verdicts.
func (s *Session) try(t transport.Transport) (p *path, err error) {
	if err := s.permit(t); err != nil {
		return nil, err
	}
	e := s.endpoint
	intact, broke := context.WithCancelCause(s.ctx)
	ctx, cancel := s.trialContext(intact)
	defer cancel()
	m := &meeting{Session: s, id: t.ID}
	conn, err := t.Connect(ctx, m)
	if err != nil {
		broke(err)
		return nil, m.conclude(err)
	}
	engine := engine.Start(conn, s.dialled, engine.Host{Regions: e.Regions, Workers: e.Workers, ProgressThread: e.ProgressThread, Admit: s.admit, Deliver: s.deliver, Broken: broke, Widen: s.wantStripes})
	p = &path{conn: conn, engine: engine, intact: intact, broke: broke, Path: diag.Path{
		Peer: s.Addr, Transport: t.Name, Device: conn.Device, Encrypted: conn.Encrypted,
		Read: diag.Emulated, Write: diag.Emulated, Atomic: diag.Emulated, Copies: engine.Copies, Stripes: 1,
	}}
	if err = m.conclude(nil); err == nil {
		err = m.conclude(ping(ctx, engine))
	}
	if err != nil {
		p.close(err)
		return nil, err
	}
	return p, nil
}

func ping(ctx context.Context, engine *engine.Engine) error {
	outcomes := engine.Ping()
	for range transport.Lanes {
		select {
		case err := <-outcomes:
			if err != nil {
				return err
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
