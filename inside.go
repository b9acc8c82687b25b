package yonder

import (
	"context"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/engine/queue"
	"github.com/yonder-rdma/yonder/internal/inside"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// aside is the id of a reply that answers no call. A reply takes no credit, so unread messages cannot hold it up.
const aside = 0

func init() {
	inside.Region = func(r inside.Sized) *region.Region { return r.(*Region).inner }
	inside.Queue = func(q interface{ Fence() }) *queue.Queue { return &q.(*Queue).inner }
	inside.Overhear = func(n interface{ Addr() string }, take func(inside.Peer, []byte) bool) {
		n.(*Node).overhear.Store(&take)
	}
	inside.Tell = func(ctx context.Context, p inside.Peer, b []byte) error {
		return p.(*Peer).send(ctx, wire.Reply, aside, b)
	}
	inside.Name = func(r inside.Sized, name string) { r.(*Remote).target.Name = name }
	inside.Unreachable = func(addr string, size int64, err error) inside.Sized {
		r := &Remote{path: func() Path { return Path{Peer: addr} }}
		r.target.Addr, r.target.Peer, r.target.Size, r.target.Access = addr, &unreachable{err: err}, size, access.All
		r.target.Open()
		return r
	}
}

// unreachable is the peer behind a Remote on which everything fails.
type unreachable struct {
	self
	err error
}

func (u *unreachable) Err() error { return u.err }
