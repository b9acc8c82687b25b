package node

import (
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/control"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/stats"
)

// This file has the owners of regions, other than a plain session, as a queue sees them.

// localTransport names the transport to a node's own regions.
const localTransport = "local"

// self is the owner of a node's own regions. Its gate is always open.
type self struct {
	gate     progress.Gate
	counters *stats.Counters
	closed   atomic.Bool
}

func (s *self) Gate() *progress.Gate { return &s.gate }

func (s *self) Err() error {
	if s.closed.Load() {
		return errs.ErrNodeClosed
	}
	return nil
}

// unreachable is the owner behind a Remote on which every operation fails.
type unreachable struct {
	self
	err error
}

func (u *unreachable) Err() error { return u.err }

// A mappedOwner is a peer whose death shows in a mapping, some milliseconds before its session ends.
type mappedOwner struct {
	*control.Session
	mapping interface{ OwnerDied() bool }
}

var errOwnerDied = errs.Errorf(errs.ErrPeerLost, "peer lost: its process has died")

// Err says why no operation will succeed any more, or is nil.
func (o *mappedOwner) Err() error {
	// The mapping is checked first, because the end of the session wipes it.
	died := o.mapping.OwnerDied()
	if err := o.Session.Err(); err != nil || !died {
		return err
	}
	return errOwnerDied
}
