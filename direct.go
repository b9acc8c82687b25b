package yonder

import (
	"context"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/engine/queue"
	_ "github.com/yonder-rdma/yonder/internal/memory" // Without this import, Go does not inline Stamp.Live.
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// This file has the blocking calls that load and store in shared memory when they can. Such a call
// takes a few nanoseconds, so the code is here and not behind a call into package node.
//
// An access counts only if the region's stamp is still live afterwards, which shows that the
// owner had neither closed the region nor died. Everything else goes through a queue, mistakes included.

// Read fills dst with the region's bytes at off.
func (r *Remote) Read(ctx context.Context, dst []byte, off int64) error {
	m := r.inner()
	if !m.Target.HoldsWord(off) || len(dst) != 8 || m.Words&access.Read == 0 || !m.Gate.FastPathOpen() {
		return r.read(ctx, dst, off)
	}
	*memops.Word(dst, 0) = *memops.Word(m.Bytes, off)
	memops.LoadFence()
	if !m.Stamp.Live() {
		return r.transfer(ctx, wire.Read, dst, off)
	}
	return nil
}

// read handles every Read but that of one mapped word, which is faster in a function of its own.
func (r *Remote) read(ctx context.Context, dst []byte, off int64) error {
	m := r.inner()
	if m.Maps(access.Read, off, len(dst)) {
		memops.Move(dst, m.Bytes[off:])
		memops.LoadFence()
		if m.Stamp.Live() {
			m.Count(wire.Read, len(dst))
			return nil
		}
	}
	return r.transfer(ctx, wire.Read, dst, off)
}

// Write copies src into the region at off.
func (r *Remote) Write(ctx context.Context, src []byte, off int64) error {
	m := r.inner()
	stamp, bytes := m.Stamp, m.Bytes
	if !m.Target.HoldsWord(off) || len(src) != 8 || m.Words&access.Write == 0 || !m.Gate.FastPathOpen() || !stamp.Live() {
		return r.write(ctx, src, off)
	}
	memops.Store(memops.Word(bytes, off), *memops.Word(src, 0))
	if !stamp.Live() {
		return r.interrupted(wire.Write, off)
	}
	return nil
}

// write handles every Write but that of one mapped word.
func (r *Remote) write(ctx context.Context, src []byte, off int64) error {
	m := r.inner()
	if !m.Maps(access.Write, off, len(src)) || !m.Stamp.Live() {
		return r.transfer(ctx, wire.Write, src, off)
	}
	memops.Move(m.Bytes[off:], src)
	memops.Fence()
	if !m.Stamp.Live() {
		return r.interrupted(wire.Write, off)
	}
	m.Count(wire.Write, len(src))
	return nil
}

// FetchAdd atomically adds delta to the word at off, and returns the old value.
// A word is a little-endian uint64 at an offset that is a multiple of 8.
func (r *Remote) FetchAdd(ctx context.Context, off int64, delta uint64) (old uint64, err error) {
	// The commonest atomic has its own fast path. The loads come first, since none can pass the add.
	m := r.inner()
	stamp, bytes := m.Stamp, m.Bytes
	if !m.Target.HoldsWord(off) || m.Words&access.Atomic == 0 || !m.Gate.FastPathOpen() || !stamp.Live() {
		return r.atomic(ctx, wire.Add, off, delta, 0)
	}
	old = atomic.AddUint64(memops.Word(bytes, off), delta) - delta
	if !stamp.Live() {
		return 0, r.interrupted(wire.Add|wire.Fetch, off)
	}
	return old, nil
}

// Load atomically reads the word at off. It needs only the right [Read].
func (r *Remote) Load(ctx context.Context, off int64) (uint64, error) {
	m := r.inner()
	if m.Maps(access.Read, off, 8) && off%8 == 0 {
		value := atomic.LoadUint64(memops.Word(m.Bytes, off))
		if m.Stamp.Live() {
			m.Count(wire.Load, 8)
			return value, nil
		}
	}
	return r.do(ctx, wire.Load, off, 0, 0)
}

func (r *Remote) atomic(ctx context.Context, kind wire.Kind, off int64, a, b uint64) (uint64, error) {
	m := r.inner()
	if !m.Maps(access.Atomic, off, 8) || off%8 != 0 || !m.Stamp.Live() {
		return r.do(ctx, kind, off, a, b)
	}
	old := memops.Atomic(kind, memops.Word(m.Bytes, off), a, b)
	if !m.Stamp.Live() {
		return 0, r.interrupted(kind|wire.Fetch, off)
	}
	m.Count(kind, 8)
	return old, nil
}

// interrupted returns the error of a change during which the stamp died.
func (r *Remote) interrupted(kind wire.Kind, off int64) error {
	return publicError(queue.Interrupted(&r.inner().Target, kind, off))
}

// transfer performs a read or a write on whichever path the region has.
func (r *Remote) transfer(ctx context.Context, kind wire.Kind, buf []byte, off int64) error {
	_, err := queue.Do(ctx, &r.inner().Target, kind, off, buf, 0, 0)
	return publicError(err)
}

// do performs an atomic or a Persist on whichever path the region has.
func (r *Remote) do(ctx context.Context, kind wire.Kind, off int64, a, b uint64) (uint64, error) {
	old, err := queue.Do(ctx, &r.inner().Target, kind, off, nil, a, b)
	return old, publicError(err)
}
