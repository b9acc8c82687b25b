package yonder

import (
	"context"
	"io"

	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Remote is a peer's region, as returned by [Peer.Lookup] and [Peer.Attach].
// Its methods block, and are safe for concurrent use.
//
// A failed operation returns an [*OpError]. The cause is the caller's mistake ([ErrBounds],
// [ErrAccess], [ErrMisaligned], [ErrNotNative], [ErrClosed]), an event at the owner
// ([ErrRevoked], [ErrStorage], [ErrPeerLost]), or the context's error. The operation
// was not applied, unless the error also matches [ErrUncertain].
//
// The atomic operations work on a word, which is a little-endian uint64 at an offset that is a
// multiple of 8. They are atomic with respect to every peer, and to the owner's use of sync/atomic.
type Remote struct{ remoteBox }

type remoteBox = node.Box[node.Remote]

func (r *Remote) inner() *node.Remote { return &r.remoteBox[0] }

// Size returns the region's size in bytes.
func (r *Remote) Size() int64 { return r.inner().Target.Size }

// Access returns the rights that the owner has given to peers.
func (r *Remote) Access() Access { return Access(r.inner().Target.Access) }

// Path reports how operations reach the region, and which better paths were refused.
func (r *Remote) Path() Path { return node.Convert[Path](r.inner().Path()) }

// PathWith is like Path, for [Queue.ReadRegion] and [Queue.WriteRegion] with the given local region.
// If that region is on a GPU or a disk, it also reports how it is reached, which may take a moment to find out.
func (r *Remote) PathWith(local *Region) Path {
	return node.Convert[Path](r.inner().PathWith(local.inner().Region))
}

// Close releases the Remote. The region and the connection stay open.
func (r *Remote) Close() error {
	r.inner().Close()
	return nil
}

// CompareAndSwap stores next in the word at off if the word equals want. It returns the old value either way.
func (r *Remote) CompareAndSwap(ctx context.Context, off int64, want, next uint64) (old uint64, err error) {
	return r.atomic(ctx, wire.CompareAndSwap, off, want, next)
}

// Store atomically sets the word at off. It is a Swap, so it needs the right [Atomic], not [Write].
func (r *Remote) Store(ctx context.Context, off int64, value uint64) error {
	_, err := r.Swap(ctx, off, value)
	return err
}

// Swap atomically sets the word at off, and returns the old value.
func (r *Remote) Swap(ctx context.Context, off int64, value uint64) (old uint64, err error) {
	return r.atomic(ctx, wire.Swap, off, value, 0)
}

// FetchAnd atomically ANDs mask into the word at off, and returns the old value.
func (r *Remote) FetchAnd(ctx context.Context, off int64, mask uint64) (old uint64, err error) {
	return r.atomic(ctx, wire.And, off, mask, 0)
}

// FetchOr atomically ORs mask into the word at off, and returns the old value.
func (r *Remote) FetchOr(ctx context.Context, off int64, mask uint64) (old uint64, err error) {
	return r.atomic(ctx, wire.Or, off, mask, 0)
}

// FetchXor atomically XORs mask into the word at off, and returns the old value.
func (r *Remote) FetchXor(ctx context.Context, off int64, mask uint64) (old uint64, err error) {
	return r.atomic(ctx, wire.Xor, off, mask, 0)
}

// Persist returns nil once the completed writes to the n bytes at off would survive a power cut.
// It needs the right [Write] or [Atomic]. Concurrent calls share one flush, even from different
// peers. [Path] names the method that it uses.
//
// It fails with [ErrNotDurable] on volatile memory. Once writing a file back to its disk has
// failed, every later Persist fails with [ErrStorage].
func (r *Remote) Persist(ctx context.Context, off, n int64) error {
	_, err := r.do(ctx, wire.Persist, off, uint64(n), 0)
	return err
}

// ReadAt implements [io.ReaderAt]. At the region's end it reads the bytes that exist, and returns [io.EOF].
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

// WriteAt implements [io.WriterAt]. It writes nothing unless all of p fits.
func (r *Remote) WriteAt(p []byte, off int64) (int, error) {
	if err := r.Write(context.Background(), p, off); err != nil {
		return 0, err
	}
	return len(p), nil
}
