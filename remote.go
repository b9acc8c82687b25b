package yonder

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder/internal/control"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/engine/queue"
	"github.com/yonder-rdma/yonder/internal/engine/staging"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/stats"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Remote is a peer's region. Its methods block, and are safe for many goroutines.
//
// An operation fails with an [*OpError]. Its cause is a mistake ([ErrBounds],
// [ErrAccess], [ErrMisaligned], [ErrNotNative], [ErrClosed]), the owner's doing
// ([ErrRevoked], [ErrStorage], [ErrPeerLost]) or the context's error. It was
// not applied, unless the error also matches [ErrUncertain].
type Remote struct {
	// mapped has the classes of operation that may use bytes. The target keeps
	// them mapped, and each access ends in a branch that needs it.
	mapped Access
	words  Access // those of them that need not count a call on one word
	bytes  []byte
	stamp  memory.Stamp
	gate   *progress.Gate
	target queue.Target
	path   func() Path
	detach func()
}

func newRemote(p *Peer, name string, found *control.Found) *Remote {
	r := &Remote{path: found.Path, gate: p.session.Gate()}
	t := &r.target
	t.Name, t.Addr, t.Peer, t.Engine, t.Express = name, p.Addr(), p.session, p.session, p.session
	t.Door, t.Sheet = p.session.Door(), p.session.Sheet()
	t.Region, t.Size, t.Access, t.Storage = found.Region, found.Size, found.Access, found.Storage
	if a := found.Attachment; a != nil {
		t.Shortcut, t.Serves, t.Assists, t.Persists, r.detach = a.Link, a.Serves, a.Assists, a.Persists, a.Detach
		t.Near, t.Reaches, t.Rung = a.Near, a.Reaches, stats.Native
		if found.Rung == Direct {
			t.Rung = stats.Direct
		}
		if v := a.View; v != nil {
			r.mapped, r.bytes, r.stamp = a.Serves&t.Access, v.Bytes, v.Stamp()
			t.Peer = &mappedOwner{p.session, v}
		} else if a.Near != nil {
			t.Peer = &mappedOwner{p.session, a.Near.Memory}
		}
	}
	if !p.node.config.CountDirect {
		r.words = r.mapped
	}
	t.Required = p.node.config.RequireNative
	t.Barred = t.Required &^ t.Serves
	if t.Barred != 0 {
		t.BarredBy = notNative(r.Path())
	}
	t.Open()
	return r
}

// A mappedOwner is a peer whose death shows in a mapping, some milliseconds before its session ends.
type mappedOwner struct {
	*control.Session
	mapping interface{ OwnerDied() bool }
}

var errOwnerDied = errs.Errorf(ErrPeerLost, "peer lost: its process has died")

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
func notNative(p Path) error {
	cause := Finding{ID: "no-native-path", Evidence: p.Transport + " can only emulate", Fix: "leave the operation out of RequireNative"}
	// Shared memory is seldom the path that was hoped for between hosts.
	for _, r := range slices.Backward(p.Refusals) {
		if cause.ID == "no-native-path" || r.ID != "shm-other-host" && r.ID != "transport-disabled" {
			cause = r.Finding
		}
	}
	if i := slices.IndexFunc(p.Refusals, func(r Refusal) bool { return r.Path == string(Direct) || r.Path == string(Native) }); i >= 0 {
		cause = p.Refusals[i].Finding
	}
	return errs.Errorf(ErrNotNative, "it would be emulated over %s, which RequireNative forbids: %w", p.Transport, cause)
}

// Size returns the region's size in bytes.
func (r *Remote) Size() int64 { return r.target.Size }

// Access returns the rights that the owner gives.
func (r *Remote) Access() Access { return r.target.Access }

// Path says how operations reach the region, and what better path was refused.
func (r *Remote) Path() Path {
	p := r.path()
	p.Region = r.target.Name
	return p
}

// PathWith is Path for [Queue.ReadRegion] and [Queue.WriteRegion] with a local region. It
// adds how that is reached, if it is a GPU's or a file on a disk, and may take a moment to find out.
func (r *Remote) PathWith(local *Region) Path {
	p, t := r.Path(), &r.target
	near := t.Near
	for _, held := range []*region.Region{local.inner, near} {
		if held != nil {
			if _, open := held.Pin(); !open {
				return p
			}
			defer held.Unpin()
		}
	}
	if !staging.Needs(local.inner, near) {
		return p
	}
	staging.Describe(&p, local.inner, near)
	if p.LocalGPU == "" || t.Reaches == nil {
		return p
	}
	way, refusal := t.Reaches(local.inner)
	for ; way == "" && refusal == nil && !local.inner.Root().Closed() && t.Gone() == nil; way, refusal = t.Reaches(local.inner) {
		time.Sleep(time.Millisecond)
	}
	p.LocalGPU = cmp.Or(way, p.LocalGPU)
	if refusal != nil {
		diag.Refuse(&p, diag.NativeLocalGPU, *refusal)
	}
	return p
}

// Close releases the Remote, and leaves the region and the peer as they are.
func (r *Remote) Close() error {
	if r.target.Close() && r.detach != nil {
		r.detach()
	}
	return nil
}

// maxMapped is the most that a call copies where a Shutdown would not wait for it.
const maxMapped = 256 << 10

// maps reports whether an operation can be done by a plain load or store. It
// counts only if the stamp is still live afterwards. All else, each mistake
// too, takes the way through a queue.
func (r *Remote) maps(a Access, off int64, n int) bool {
	return r.mapped&a != 0 && r.target.Holds(off, n) && n <= maxMapped && r.gate.Clear()
}

// count follows an operation that maps has allowed.
func (r *Remote) count(kind wire.Kind, n int) {
	if n != 8 || r.words == 0 {
		r.target.Sheet.Add(stats.Direct, kind, n, 1, 0)
	}
}

// Read fills dst from the region at off.
func (r *Remote) Read(ctx context.Context, dst []byte, off int64) error {
	if !r.target.HoldsWord(off) || len(dst) != 8 || r.words&Read == 0 || !r.gate.Clear() {
		return r.read(ctx, dst, off)
	}
	*memops.Word(dst, 0) = *memops.Word(r.bytes, off)
	memops.LoadFence()
	if !r.stamp.Live() {
		return r.transfer(ctx, wire.Read, dst, off)
	}
	return nil
}

// read is Read for all but one word.
func (r *Remote) read(ctx context.Context, dst []byte, off int64) error {
	if r.maps(Read, off, len(dst)) {
		memops.Move(dst, r.bytes[off:])
		memops.LoadFence()
		if r.stamp.Live() {
			r.count(wire.Read, len(dst))
			return nil
		}
	}
	return r.transfer(ctx, wire.Read, dst, off)
}

// Write copies src to the region at off.
func (r *Remote) Write(ctx context.Context, src []byte, off int64) error {
	stamp, bytes := r.stamp, r.bytes
	if !r.target.HoldsWord(off) || len(src) != 8 || r.words&Write == 0 || !r.gate.Clear() || !stamp.Live() {
		return r.write(ctx, src, off)
	}
	memops.Store(memops.Word(bytes, off), *memops.Word(src, 0))
	if !stamp.Live() {
		return queue.Interrupted(&r.target, wire.Write, off)
	}
	return nil
}

// write is Write for all but one word, which is faster with nothing else in its way.
func (r *Remote) write(ctx context.Context, src []byte, off int64) error {
	if !r.maps(Write, off, len(src)) || !r.stamp.Live() {
		return r.transfer(ctx, wire.Write, src, off)
	}
	memops.Move(r.bytes[off:], src)
	memops.Fence()
	if !r.stamp.Live() {
		return queue.Interrupted(&r.target, wire.Write, off)
	}
	r.count(wire.Write, len(src))
	return nil
}

func (r *Remote) transfer(ctx context.Context, kind wire.Kind, buf []byte, off int64) error {
	_, err := queue.Do(ctx, &r.target, kind, off, buf, 0, 0)
	return err
}

// Persist returns nil once the writes to n bytes at off that have completed
// would survive a power cut. It fails with [ErrNotDurable] on volatile memory.
// After a failure to write a file back, it always fails with [ErrStorage].
// Calls that wait together, from any peers, share a flush. [Path] names the method.
// It needs the right to Write or to Atomic.
func (r *Remote) Persist(ctx context.Context, off, n int64) error {
	_, err := queue.Do(ctx, &r.target, wire.Persist, off, nil, uint64(n), 0)
	return err
}

// ReadAt is Read as an [io.ReaderAt]: at the region's end it reads what there is, and returns [io.EOF].
func (r *Remote) ReadAt(p []byte, off int64) (int, error) {
	from := min(off, r.Size())
	n := len(p)
	if off >= 0 {
		n = int(min(int64(n), r.Size()-from))
	}
	if err := r.Read(context.Background(), p[:n], from); err != nil {
		return 0, err
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// WriteAt is Write as an [io.WriterAt]. It writes nothing unless all of p fits.
func (r *Remote) WriteAt(p []byte, off int64) (int, error) {
	if err := r.Write(context.Background(), p, off); err != nil {
		return 0, err
	}
	return len(p), nil
}
