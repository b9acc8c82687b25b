package control

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder/internal/control/keepalive"
	"github.com/yonder-rdma/yonder/internal/control/key"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// shakeHands authenticates the peer, and agrees on the protocol with it.
func (s *Session) shakeHands(c net.Conn) error {
	e := s.endpoint
	ctx, cancel := context.WithTimeout(s.ctx, e.Timeout*9/10)
	defer cancel()
	err := s.secure(ctx, c)
	if err == nil {
		unwatch := context.AfterFunc(ctx, func() { _ = s.line.conn.SetReadDeadline(time.Unix(1, 0)) })
		err = s.swapHellos()
		if !unwatch() {
			err = ctx.Err()
		}
	}
	switch {
	case err != nil && s.ctx.Err() != nil:
		return context.Cause(s.ctx)
	case err != nil && ctx.Err() != nil:
		return errs.Errorf(errs.ErrPeerLost, "no answer within the PeerTimeout of %v", e.Timeout)
	case err != nil:
		return err
	}
	if err := e.join(s); err != nil {
		return err
	}
	s.sheet = e.Ledger.Sheet("")
	s.receiver = e.Welcome(s)
	return nil
}

func (s *Session) secure(ctx context.Context, c net.Conn) (err error) {
	if c == nil {
		if c, err = s.endpoint.Dial(ctx, "tcp", s.Addr); err != nil {
			if op, ok := errors.AsType[*net.OpError](err); ok {
				err = op.Err // The caller names the address.
			}
			return errs.Errorf(errs.ErrPeerLost, "%w", err)
		}
	}
	_ = c.SetDeadline(time.Time{})
	c = keepalive.Wrap(c, socketOf(c))
	conn, shared, err := s.endpoint.Ring().Handshake(ctx, c, s.dialled)
	if err != nil {
		c.Close()
		if errors.Is(err, errs.ErrUnauthorized) {
			return err
		}
		return errs.Errorf(errs.ErrPeerLost, "the handshake failed: %w", err)
	}
	s.sharedKey.Store(&shared)
	s.line = newLine(conn, s.lose)
	s.watch.listen(s)
	return nil
}

func (s *Session) swapHellos() error {
	e := s.endpoint
	mine := wire.Hello{
		Version: wire.Version, Node: e.ID, Proof: e.identity.Prove(s.line.conn, s.dialled), Encrypt: e.Encrypt, Plaintext: e.Plaintext, Loopback: s.loopback(),
		TimeoutMillis: e.Timeout.Milliseconds(), Stripes: s.stripes(),
	}
	for _, t := range e.Transports {
		mine.Paths = append(mine.Paths, t.ID)
		if !slices.Contains(e.Allowed, t.Name) {
			mine.Disabled = append(mine.Disabled, t.ID)
		}
	}
	s.line.note(wire.Note{Hello: &mine})
	n, err := s.line.next(func() {})
	switch {
	case err != nil:
		return errs.Errorf(errs.ErrPeerLost, "the peer did not say hello: %w", err)
	case n.Hello == nil:
		return errors.New("the peer did not begin with a hello")
	case n.Hello.Version != wire.Version:
		return s.versionsDiffer(n.Hello.Version)
	case !key.Proves(n.Hello.Proof, n.Hello.Node, s.line.conn, !s.dialled):
		return errors.New("the peer gives a node's id that is not its own")
	}
	s.hello = *n.Hello
	s.clear = clearAllowed(&mine, n.Hello)
	return nil
}

// versionsDiffer says which end to upgrade, in words that hold at both, since the peer hears them in the goodbye.
func (s *Session) versionsDiffer(theirs int) error {
	dialler, listener := wire.Version, theirs
	if !s.dialled {
		dialler, listener = listener, dialler
	}
	older := "dials"
	if listener < dialler {
		older = "listens"
	}
	return fmt.Errorf("the node that dials speaks protocol version %d, and the one that listens version %d: upgrade Yonder on the node that %s", dialler, listener, older)
}
