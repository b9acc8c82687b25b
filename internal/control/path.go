package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder/internal/emulate"
	"github.com/yonder-rdma/yonder/internal/finding"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// A path is the transport that a session uses, and the engine on it.
type path struct {
	finding.Path
	conn   *transport.Conn
	engine *emulate.Engine
}

func (s *Session) shortcut() transport.Shortcut {
	if p := s.path.Load(); p != nil {
		return p.conn.Shortcut
	}
	return nil
}

// choosePath tries the transports in the dialler's order, in step with the
// peer, and keeps the first on which both ends have made a round trip.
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
	var refusals []finding.Refusal
	for _, t := range order {
		err := s.permit(t)
		if err == nil {
			err = s.try(t, refusals)
		}
		if err == nil {
			return nil
		}
		if _, refused := errors.AsType[finding.Finding](err); !refused && s.ctx.Err() != nil {
			return context.Cause(s.ctx)
		}
		if r := (finding.Refusal{Path: t.Name, Finding: finding.Of(err)}); !slices.Contains(refusals, r) {
			refusals = append(refusals, r)
		}
	}
	return noPath(refusals, e.Allowed)
}

// noPath lists the refusals of the transports that this node allows, and wraps their findings.
func noPath(refusals []finding.Refusal, allowed []string) error {
	err, separator := errors.New("no transport reaches the peer"), ":"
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
		return finding.Finding{ID: "transport-disabled", Evidence: t.Name + " is not among " + where + " transports", Fix: "add it to Config.Transports or $YONDER_TRANSPORTS there"}
	}
	encrypted := func(where string) error {
		return finding.Finding{ID: "encrypt-required", Evidence: where + " sets Encrypt, and this path cannot encrypt", Fix: "leave Encrypt off if the network is trusted"}
	}
	switch e := s.endpoint; {
	case !slices.Contains(e.Allowed, t.Name):
		return disabled("this node's")
	case slices.Contains(s.hello.Disabled, t.ID):
		return disabled("the peer's")
	case !slices.Contains(s.hello.Paths, t.ID):
		return finding.Finding{ID: "transport-unknown", Evidence: "the peer's build has no " + t.Name, Fix: "upgrade the peer"}
	case e.Encrypt && !t.Encrypts:
		return encrypted("this node")
	case s.hello.Encrypt && !t.Encrypts:
		return encrypted("the peer")
	}
	return nil
}

// try connects t and makes a round trip on each lane. After each of the two, the ends compare verdicts.
func (s *Session) try(t transport.Transport, refusals []finding.Refusal) (err error) {
	e := s.endpoint
	intact, broke := context.WithCancelCause(s.ctx)
	ctx, cancel := context.WithTimeoutCause(intact, e.Timeout/2, fmt.Errorf("no round trip within %v", e.Timeout/2))
	defer cancel()
	var p *path
	defer func() {
		if err == nil {
			context.AfterFunc(intact, func() { s.lose(context.Cause(intact)) })
			return
		}
		if broke(err); p != nil {
			p.engine.Close(err)
			p.conn.Close()
		}
	}()

	m := &meeting{Session: s, name: "data"}
	conn, err := t.Connect(ctx, m)
	if err == nil {
		engine := emulate.Start(conn, s.dialled, emulate.Host{Regions: e.Regions, Workers: e.Workers, Sentry: e.Sentry, Deliver: s.deliver, Broken: broke, Widen: s.wantStripes})
		p = &path{conn: conn, engine: engine, Path: finding.Path{
			Peer: s.Addr, Transport: t.Name, Device: conn.Device, Software: conn.Software, Encrypted: t.Encrypts,
			Read: finding.Emulated, Write: finding.Emulated, Atomic: finding.Emulated, Copies: engine.Copies, Stripes: 1, Refusals: refusals,
		}}
		s.path.Store(p)
	}
	if err = m.conclude(err); err != nil {
		return err
	}
	return m.conclude(ping(ctx, p.engine))
}

func ping(ctx context.Context, engine *emulate.Engine) error {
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
