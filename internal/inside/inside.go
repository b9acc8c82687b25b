// Package inside lets the other public packages reach what the root package keeps to itself.
// The root sets the functions when it is initialised.
package inside

import (
	"context"

	"github.com/yonder-rdma/yonder/internal/engine/queue"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/region"
)

// Options are what a yonder.RegionOption sets.
type Options struct {
	NICAtomics, NICDurable bool
	// Obtain, if set, gives the memory of a region that Alloc makes. What says what it does.
	Obtain func() (*memory.Memory, error)
	What   string
}

// These stand for the root's types, which cannot be named here.
type (
	Sized interface{ Size() int64 } // a Region or a Remote
	Peer  interface{ Done() <-chan struct{} }
)

var (
	// Region and Queue return what lies within the root's.
	Region func(Sized) *region.Region
	Queue  func(interface{ Fence() }) *queue.Queue

	// Tell sends up to 1 MiB past a peer's Receive, to the function that its node has been given
	// by Overhear. That must not block. If it reports false, Tell fails with ErrAccess.
	Tell     func(ctx context.Context, to Peer, b []byte) error
	Overhear func(node interface{ Addr() string }, take func(from Peer, b []byte) bool)

	// Name sets what a new Remote is called in errors.
	Name func(remote Sized, name string)
	// Unreachable returns a Remote on which everything fails with err.
	Unreachable func(addr string, size int64, err error) Sized
)
