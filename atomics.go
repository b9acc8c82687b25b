package yonder

import (
	"context"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/engine/queue"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// FetchAdd adds delta to the word at off, and returns what it held. Like all the
// atomics, it works on a little-endian uint64 at a multiple of 8, and is atomic
// against every peer and against the owner's use of sync/atomic.
func (r *Remote) FetchAdd(ctx context.Context, off int64, delta uint64) (old uint64, err error) {
	// The commonest atomic is worth a call less, and its loads early: none can pass the add.
	stamp, bytes := r.stamp, r.bytes
	if !r.target.HoldsWord(off) || r.words&Atomic == 0 || !r.gate.Clear() || !stamp.Live() {
		return r.atomic(ctx, wire.Add, off, delta, 0)
	}
	old = atomic.AddUint64(memops.Word(bytes, off), delta) - delta
	if !stamp.Live() {
		return 0, queue.Interrupted(&r.target, wire.Add|wire.Fetch, off)
	}
	return old, nil
}

// CompareAndSwap stores next if the word at off is want, and returns what it held.
func (r *Remote) CompareAndSwap(ctx context.Context, off int64, want, next uint64) (old uint64, err error) {
	return r.atomic(ctx, wire.CompareAndSwap, off, want, next)
}

// Load returns the word at off, never torn. It needs only the right to Read.
func (r *Remote) Load(ctx context.Context, off int64) (uint64, error) {
	if r.maps(Read, off, 8) && off%8 == 0 {
		if v := atomic.LoadUint64(memops.Word(r.bytes, off)); r.stamp.Live() {
			r.count(wire.Load, 8)
			return v, nil
		}
	}
	return r.callAtomic(ctx, wire.Load, off, 0, 0)
}

// Store sets the word at off. It is a Swap, and so needs the right to Atomic, not to Write.
func (r *Remote) Store(ctx context.Context, off int64, value uint64) error {
	_, err := r.Swap(ctx, off, value)
	return err
}

// Swap sets the word at off, and returns what it held.
func (r *Remote) Swap(ctx context.Context, off int64, value uint64) (old uint64, err error) {
	return r.atomic(ctx, wire.Swap, off, value, 0)
}

// FetchAnd clears the bits of the word at off that mask lacks, and returns what it held.
func (r *Remote) FetchAnd(ctx context.Context, off int64, mask uint64) (old uint64, err error) {
	return r.atomic(ctx, wire.And, off, mask, 0)
}

// FetchOr sets the bits of mask in the word at off, and returns what it held.
func (r *Remote) FetchOr(ctx context.Context, off int64, mask uint64) (old uint64, err error) {
	return r.atomic(ctx, wire.Or, off, mask, 0)
}

// FetchXor flips the bits of mask in the word at off, and returns what it held.
func (r *Remote) FetchXor(ctx context.Context, off int64, mask uint64) (old uint64, err error) {
	return r.atomic(ctx, wire.Xor, off, mask, 0)
}

func (r *Remote) atomic(ctx context.Context, kind wire.Kind, off int64, a, b uint64) (uint64, error) {
	if !r.maps(Atomic, off, 8) || off%8 != 0 || !r.stamp.Live() {
		return r.callAtomic(ctx, kind, off, a, b)
	}
	old := memops.Atomic(kind, memops.Word(r.bytes, off), a, b)
	if !r.stamp.Live() {
		return 0, queue.Interrupted(&r.target, kind|wire.Fetch, off)
	}
	r.count(kind, 8)
	return old, nil
}

func (r *Remote) callAtomic(ctx context.Context, kind wire.Kind, off int64, a, b uint64) (uint64, error) {
	return queue.Do(ctx, &r.target, kind, off, nil, a, b)
}
