package node

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/control"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/engine/queue"
	"github.com/yonder-rdma/yonder/internal/engine/staging"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/stats"
	"github.com/yonder-rdma/yonder/internal/transport/direct"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Remote is the value behind a yonder.Remote. The loads and stores of the direct path are in the
// root package's direct.go, because one more call would show in their few nanoseconds.
type Remote struct {
	// Mapped has the classes of operation that may use Bytes. The target keeps
	// them mapped, and each access ends in a branch that needs it.
	Mapped access.Set
	Words  access.Set // those of them that need not count a call on one word
	Bytes  []byte
	Stamp  memory.Stamp
	Gate   *progress.Gate
	Target queue.Target
	path   func() diag.Path
	detach func()
}

// initFound makes a zero Remote refer to a region that a lookup has found at p.
func (r *Remote) initFound(p *Peer, name string, found *control.Found) {
	r.path, r.Gate = found.Path, p.Session.Gate()
	t := &r.Target
	t.Name, t.Addr, t.Peer, t.Engine, t.Express = name, p.Session.Addr, p.Session, p.Session, p.Session
	t.Door, t.Sheet = p.Session.Door(), p.Session.Sheet()
	t.Region, t.Size, t.Access, t.Storage = found.Region, found.Size, found.Access, found.Storage
	if a := found.Attachment; a != nil {
		t.Shortcut, t.Serves, t.Assists, t.Persists, r.detach = a.Link, a.Serves, a.Assists, a.Persists, a.Detach
		t.Near, t.Reaches, t.Rung = a.Near, a.Reaches, stats.Native
		if found.Rung == diag.Direct {
			t.Rung = stats.Direct
		}
		if v := a.View; v != nil {
			r.Mapped, r.Bytes, r.Stamp = a.Serves&t.Access, v.Bytes, v.Stamp()
			t.Peer = &mappedOwner{p.Session, v}
		} else if a.Near != nil {
			t.Peer = &mappedOwner{p.Session, a.Near.Memory}
		}
	}
	if !p.Node.config.CountDirect {
		r.Words = r.Mapped
	}
	t.Required = p.Node.config.RequireNative
	t.Barred = t.Required &^ t.Serves
	if t.Barred != 0 {
		t.BarredBy = notNative(r.Path())
	}
	t.Open()
}

// InitLocal makes a zero Remote refer to one of the node's own regions.
func (r *Remote) InitLocal(own Region) {
	const peer = "this node"
	r.path = func() diag.Path {
		p := diag.Path{Peer: peer, Transport: localTransport, Read: diag.Direct, Write: diag.Direct, Atomic: diag.Direct, Copies: 1}
		if own.Arbitrated() {
			p.Atomic = diag.Native
		}
		own.Memory.Storage.Describe(&p)
		return p
	}
	t, link := &r.Target, direct.ToRegion(own.Region)
	t.Addr, t.Peer, t.Engine, t.Shortcut, t.Serves = peer, &own.node.self, link, link, access.All
	t.Near, t.Rung, t.Sheet = own.Region, stats.Direct, own.node.self.sheet
	t.Size, t.Access, t.Storage = own.Size(), own.Access, own.Memory.Storage
	t.Open()
}

// InitUnreachable makes every operation on a zero Remote fail with err.
func (r *Remote) InitUnreachable(addr string, size int64, err error) {
	r.path = func() diag.Path { return diag.Path{Peer: addr} }
	t := &r.Target
	t.Addr, t.Peer, t.Size, t.Access = addr, &unreachable{err: err}, size, access.All
	t.Open()
}

// routeMessages sets the target of the messages to p.
func (p *Peer) routeMessages() {
	t, s := &p.Target, p.Session
	t.Addr, t.Peer, t.Engine = s.Addr, s, s
	t.Door, t.Sheet = s.Door(), s.Sheet()
}

// localTransport names the transport to a node's own regions.
const localTransport = "local"

// self is the peer behind a node's own regions, which never has to be waited for.
type self struct {
	gate   progress.Gate
	sheet  *stats.Sheet
	closed atomic.Bool
}

func (s *self) Gate() *progress.Gate { return &s.gate }

func (s *self) Err() error {
	if s.closed.Load() {
		return errs.ErrNodeClosed
	}
	return nil
}

// unreachable is the peer behind a Remote on which everything fails.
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
	// The mapping comes first, since the session's end wipes it.
	died := o.mapping.OwnerDied()
	if err := o.Session.Err(); err != nil || !died {
		return err
	}
	return errOwnerDied
}

// notNative gives the refusal that came nearest to a better rung.
func notNative(p diag.Path) error {
	cause := diag.Finding{ID: "no-native-path", Evidence: p.Transport + " can only emulate", Fix: "leave the operation out of RequireNative"}
	// Shared memory is seldom the path that was hoped for between hosts.
	for _, r := range slices.Backward(p.Refusals) {
		if cause.ID == "no-native-path" || r.ID != "shm-other-host" && r.ID != "transport-disabled" {
			cause = r.Finding
		}
	}
	if i := slices.IndexFunc(p.Refusals, func(r diag.Refusal) bool { return r.Path == string(diag.Direct) || r.Path == string(diag.Native) }); i >= 0 {
		cause = p.Refusals[i].Finding
	}
	return errs.Errorf(errs.ErrNotNative, "it would be emulated over %s, which RequireNative forbids: %w", p.Transport, cause)
}

// Path says how operations reach the region, and what better path was refused.
func (r *Remote) Path() diag.Path {
	p := r.path()
	p.Region = r.Target.Name
	return p
}

// PathWith is Path for transfers with a local region. It
// adds how that is reached, if it is a GPU's or a file on a disk, and may take a moment to find out.
func (r *Remote) PathWith(local *region.Region) diag.Path {
	p, t := r.Path(), &r.Target
	near := t.Near
	for _, held := range []*region.Region{local, near} {
		if held != nil {
			if _, open := held.Pin(); !open {
				return p
			}
			defer held.Unpin()
		}
	}
	if !staging.Needs(local, near) {
		return p
	}
	staging.Describe(&p, local, near)
	if p.LocalGPU == "" || t.Reaches == nil {
		return p
	}
	way, refusal := t.Reaches(local)
	for ; way == "" && refusal == nil && !local.Root().Closed() && t.Gone() == nil; way, refusal = t.Reaches(local) {
		time.Sleep(time.Millisecond)
	}
	p.LocalGPU = cmp.Or(way, p.LocalGPU)
	if refusal != nil {
		diag.Refuse(&p, diag.NativeLocalGPU, *refusal)
	}
	return p
}

// Close releases the Remote, and leaves the region and the peer as they are.
func (r *Remote) Close() {
	if r.Target.Close() && r.detach != nil {
		r.detach()
	}
}

// maxMapped is the most that a call copies where a Shutdown would not wait for it.
const maxMapped = 256 << 10

// Maps reports whether an operation can be done by a plain load or store. It
// counts only if the stamp is still live afterwards. All else, each mistake
// too, takes the way through a queue.
func (r *Remote) Maps(a access.Set, off int64, n int) bool {
	return r.Mapped&a != 0 && r.Target.Holds(off, n) && n <= maxMapped && r.Gate.Clear()
}

// Count follows an operation that Maps has allowed.
func (r *Remote) Count(kind wire.Kind, n int) {
	if n != 8 || r.Words == 0 {
		r.Target.Sheet.Add(stats.Direct, kind, n, 1, 0)
	}
}
