package yonder

import (
	"context"
	"errors"
	"fmt"

	"github.com/yonder-rdma/yonder/internal/control"
	"github.com/yonder-rdma/yonder/internal/engine/queue"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Peer is a connection to another node. It works in both directions: the end
// that was dialled has its Peer from [Message.From]. It is safe for many goroutines.
type Peer struct {
	node    *Node
	session *control.Session
	target  queue.Target // of messages
	calls   calls
}

func (n *Node) newPeer(s *control.Session) peerInbox {
	p := &Peer{node: n, session: s}
	p.target.Addr, p.target.Peer, p.target.Engine = s.Addr, s, s
	p.target.Door, p.target.Sheet = s.Door(), s.Sheet()
	s.Share(&n.inbox.budget)
	return peerInbox{p}
}

// Addr returns the address that was dialled, or that the peer dialled from.
func (p *Peer) Addr() string { return p.session.Addr }

// Lookup returns the region that the peer has published under name, or fails with [ErrNotFound].
func (p *Peer) Lookup(ctx context.Context, name string) (*Remote, error) {
	var r *Remote
	err := region.CheckName(name)
	if err != nil {
		err = errs.Errorf(ErrNotFound, "%w", err)
	} else {
		r, err = p.find(ctx, wire.Lookup{Name: name}, errs.Errorf(ErrNotFound, "nothing is published under that name"))
	}
	if err != nil {
		return nil, fmt.Errorf("yonder: look up %.300q at %s: %w", name, p.Addr(), err)
	}
	return r, nil
}

// Attach returns the peer's region that h names. It fails with [ErrRevoked] if
// the region is closed. If h is from another node, or from an earlier run of
// this one, the error matches [ErrNotFound] as well.
func (p *Peer) Attach(ctx context.Context, h Handle) (r *Remote, err error) {
	switch {
	case h == Handle{}:
		err = errs.Errorf(ErrNotFound, "the handle is empty")
	case h.inner.Node != p.session.Node():
		err = errs.Errorf(errors.Join(ErrRevoked, ErrNotFound), "the handle is stale: it is from another node, or from an earlier run of this one")
	default:
		r, err = p.find(ctx, wire.Lookup{Region: h.inner.Region}, errs.Errorf(ErrRevoked, "the handle is stale: the owner has closed its region"))
	}
	if err != nil {
		return nil, fmt.Errorf("yonder: attach a region at %s: %w", p.Addr(), err)
	}
	return r, nil
}

func (p *Peer) find(ctx context.Context, l wire.Lookup, missing error) (*Remote, error) {
	found, err := p.session.Lookup(ctx, l)
	switch {
	case err != nil:
		return nil, err
	case found == nil:
		return nil, missing
	}
	return newRemote(p, l.Name, found), nil
}

// Done is closed when the peer is lost or closed.
func (p *Peer) Done() <-chan struct{} { return p.session.Done() }

// Err is nil until Done is closed, and then says why: [ErrClosed] if this end
// closed it, and otherwise [ErrPeerLost].
func (p *Peer) Err() error {
	if err := p.session.Err(); err != nil {
		return fmt.Errorf("yonder: %s: %w", p.Addr(), err)
	}
	return nil
}

// Close ends the connection. Work in flight, and later work on its Remotes, fails with [ErrClosed].
func (p *Peer) Close() error {
	p.session.Close()
	return nil
}
