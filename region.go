package yonder

import (
	"errors"
	"fmt"
	"slices"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/inside"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/stats"
	"github.com/yonder-rdma/yonder/internal/transport/direct"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Region is memory that a node offers to its peers, with the rights that they
// have to it. A region with no rights serves as a local buffer. It is safe for many goroutines.
type Region struct {
	node  *Node
	inner *region.Region
}

// A RegionOption changes how a region is made.
type RegionOption func(*inside.Options)

// NICAtomics lets a NIC whose atomics hold only among its own operations run
// the region's. All of them then go through that NIC, from whichever transport,
// and the owner must use [Region.Remote] for its own in place of sync/atomic.
// It changes nothing on a host that has no such NIC.
func NICAtomics() RegionOption { return func(o *inside.Options) { o.NICAtomics = true } }

// NICDurable declares that what this host's NICs write reaches the persistence
// domain: DDIO is off for them, or the platform has eADR. No program can check
// that, and if it is untrue a power cut loses persisted data.
//
// Peers that write natively then persist with no help from the owner, who must
// persist its own stores itself. It changes nothing but on persistent memory
// whose platform claims a persistence domain.
func NICDurable() RegionOption { return func(o *inside.Options) { o.NICDurable = true } }

// Alloc makes a region of size bytes of zeros outside Go's heap. It is the
// fastest kind: it has huge pages where the kernel allows, and peers on the same
// host load and store in it directly, if it allows [Read].
//
// It fails with [ErrTooLarge] if the host or the cgroup has not that much memory free,
// or if the process is near its limit on mappings.
func (n *Node) Alloc(size int64, a Access, opts ...RegionOption) (*Region, error) {
	return n.add(fmt.Sprintf("alloc %d bytes", size), a, opts, func() (*memory.Memory, error) {
		if size <= 0 {
			return nil, errs.Errorf(ErrBounds, "the size must be positive")
		}
		return memory.Alloc(size)
	})
}

// Register makes a region of the caller's own memory, which must stay mapped
// until the region is closed.
//
// It fails with [ErrMisaligned] if a allows atomics and b does not begin on a multiple of 8.
func (n *Node) Register(b []byte, a Access, opts ...RegionOption) (*Region, error) {
	return n.add(fmt.Sprintf("register %d bytes", len(b)), a, opts, func() (*memory.Memory, error) {
		if len(b) == 0 {
			return nil, errs.Errorf(ErrBounds, "the slice is empty")
		}
		return memory.Borrow(b), nil
	})
}

// MapFile makes a region of the whole of a file, a block device or a DAX device, at
// its size now. Unless a allows writes or atomics, it is read-only for the owner too.
// To write to a file that peers may only read, map it with [Write] and publish a [Region.Grant].
func (n *Node) MapFile(path string, a Access, opts ...RegionOption) (*Region, error) {
	return n.add(fmt.Sprintf("map %q", path), a, opts, func() (*memory.Memory, error) {
		return memory.MapFile(path, a&^Read != 0)
	})
}

// CreateFile is MapFile for a new file of size bytes of zeros. Its blocks are
// allocated and its name is durable, or else there is no file. The owner can always write to it.
//
// It fails with [io/fs.ErrExist] if the name is taken, and with [ErrStorage] if the disk is full or read-only.
func (n *Node) CreateFile(path string, size int64, a Access, opts ...RegionOption) (*Region, error) {
	return n.add(fmt.Sprintf("create %q of %d bytes", path, size), a, opts, func() (*memory.Memory, error) {
		if size < 0 {
			return nil, errs.Errorf(ErrBounds, "the size is negative")
		}
		return memory.CreateFile(path, size)
	})
}

var errUnknownAccess = errs.Errorf(ErrAccess, "the rights have bits other than Read, Write and Atomic")

func (n *Node) add(what string, a Access, opts []RegionOption, obtain func() (*memory.Memory, error)) (*Region, error) {
	var o inside.Options
	for _, set := range opts {
		set(&o)
	}
	if o.Obtain != nil {
		what, obtain = o.What, o.Obtain
	}
	fail := func(err error) (*Region, error) { return nil, fmt.Errorf("yonder: %s: %w", what, err) }
	if n.inbox.ended() {
		return fail(errs.ErrNodeClosed)
	}
	if a&^access.All != 0 {
		return fail(errUnknownAccess)
	}
	m, err := obtain()
	if err != nil {
		return fail(err)
	}
	if o.NICDurable {
		m.TrustNIC()
	}
	r, err := n.regions.Add(region.NewID(), m, a)
	if err != nil {
		return fail(err)
	}
	for _, t := range n.endpoint.Transports {
		if o.NICAtomics && a&Atomic != 0 && t.Arbitrate != nil && slices.Contains(n.endpoint.Allowed, t.Name) && !n.config.Encrypt {
			t.Arbitrate(r)
		}
	}
	return &Region{n, r}, nil
}

// Bytes returns the region's memory, or nil if it is closed or a GPU's. The slice must not be used
// after Close: that of Alloc, MapFile and CreateFile then faults. A truncated file faults under it too.
func (r *Region) Bytes() []byte {
	if r.inner.Closed() || r.inner.Memory.GPU != nil {
		return nil
	}
	return r.inner.Bytes
}

// Size returns the region's size in bytes.
func (r *Region) Size() int64 { return r.inner.Size() }

// Publish lets peers find the region with [Peer.Lookup] until it is closed. A
// name is 1 to 255 bytes of UTF-8 with no control characters, and a region may
// have several. One that is taken gives an error that matches [io/fs.ErrExist].
func (r *Region) Publish(name string) error {
	if err := r.inner.Publish(name); err != nil {
		return fmt.Errorf("yonder: publish %.300q: %w", name, regionErr(err))
	}
	return nil
}

// Handle returns a handle for [Peer.Attach].
func (r *Region) Handle() Handle {
	return Handle{wire.Handle{Node: r.node.endpoint.ID, Region: r.inner.ID}}
}

// Grant makes a region of n bytes of r, with some or all of its rights. Closing
// the grant revokes it alone, so it can serve as a lease or a fence. Closing r closes it too.
func (r *Region) Grant(off, n int64, a Access) (*Region, error) {
	g, err := r.inner.Grant(off, n, a)
	if err != nil {
		return nil, fmt.Errorf("yonder: grant %d bytes at %d: %w", n, off, regionErr(err))
	}
	return &Region{r.node, g}, nil
}

func regionErr(err error) error {
	if errors.Is(err, ErrClosed) {
		return errs.Errorf(ErrClosed, "the region is closed")
	}
	return err
}

// Remote returns the region as a peer would have it, with a peer's rights, so
// that code need not tell its own memory from another's.
func (r *Region) Remote() *Remote {
	const peer = "this node"
	remote := &Remote{path: func() Path {
		p := Path{Peer: peer, Transport: local, Read: Direct, Write: Direct, Atomic: Direct, Copies: 1}
		if r.inner.Arbitrated() {
			p.Atomic = Native
		}
		r.inner.Memory.Storage.Describe(&p)
		return p
	}}
	t, link := &remote.target, direct.ToRegion(r.inner)
	t.Addr, t.Peer, t.Engine, t.Shortcut, t.Serves = peer, &r.node.self, link, link, access.All
	t.Near, t.Rung, t.Sheet = r.inner, stats.Direct, r.node.self.sheet
	t.Size, t.Access, t.Storage = r.Size(), r.inner.Access, r.inner.Memory.Storage
	t.Open()
	return remote
}

// Close revokes the region and its grants, frees its names, and releases what
// Alloc, MapFile or CreateFile took. When it returns, no peer changes memory or a file through
// it that the owner can still see. It waits a quarter of a second at most for
// peers that use a NIC, and not at all for others. Their later operations fail with [ErrRevoked].
// Unless it is a grant, it waits for flushes that are under way.
func (r *Region) Close() error {
	r.inner.Close()
	return nil
}
