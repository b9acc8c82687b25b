package yonder

import (
	"context"

	"github.com/yonder-rdma/yonder/internal/engine/queue"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Queue performs operations asynchronously, on any number of regions and
// peers. One goroutine uses it at a time, and it is cheap enough to have one for each request.
//
// A post returns at once, and its work starts within about a millisecond with no
// further call. Its buffers belong to the queue until a wait that covers it
// returns, which is also what reports its failure. Posts are unordered, except
// as Fence, Send and Persist order them.
//
// A queue keeps up to 32 MiB for unfinished work: a million operations of 8 bytes, or about
// 30,000 of up to 1 MiB. Beyond that a post waits while earlier work goes on finishing. If none
// does for [Config.PeerTimeout], posts fail at once with [ErrTooLarge] until some has.
type Queue struct{ inner queue.Queue }

// An Op numbers the posts of one queue, from 1.
type Op = queue.Op

// NewQueue returns an empty queue.
func (n *Node) NewQueue() *Queue {
	q := &Queue{}
	q.inner.Init(&n.queues)
	return q
}

// Read posts a [Remote.Read].
func (q *Queue) Read(r *Remote, dst []byte, off int64) Op {
	return q.inner.Transfer(&r.target, wire.Read, off, dst)
}

// Write posts a [Remote.Write].
func (q *Queue) Write(r *Remote, src []byte, off int64) Op {
	return q.inner.Word(&r.target, queue.WriteOfSrc, off, 0, src)
}

// ReadRegion posts a read of n bytes at off into a local region, whatever its
// rights for peers. If that is closed meanwhile, the read fails with [ErrClosed].
// Either region may be host memory, a GPU's or a file; [Remote.PathWith] says how the bytes go.
func (q *Queue) ReadRegion(r *Remote, off int64, dst *Region, dstOff, n int64) Op {
	return q.inner.TransferRegion(&r.target, wire.Read, off, dst.inner, dstOff, n)
}

// WriteRegion is ReadRegion in the other direction.
func (q *Queue) WriteRegion(r *Remote, off int64, src *Region, srcOff, n int64) Op {
	return q.inner.TransferRegion(&r.target, wire.Write, off, src.inner, srcOff, n)
}

// Add posts a [Remote.FetchAdd] that returns nothing.
func (q *Queue) Add(r *Remote, off int64, delta uint64) Op {
	return q.inner.Word(&r.target, wire.Add, off, delta, nil)
}

// And posts a [Remote.FetchAnd] that returns nothing.
func (q *Queue) And(r *Remote, off int64, mask uint64) Op {
	return q.inner.Word(&r.target, wire.And, off, mask, nil)
}

// Or posts a [Remote.FetchOr] that returns nothing.
func (q *Queue) Or(r *Remote, off int64, mask uint64) Op {
	return q.inner.Word(&r.target, wire.Or, off, mask, nil)
}

// Xor posts a [Remote.FetchXor] that returns nothing.
func (q *Queue) Xor(r *Remote, off int64, mask uint64) Op {
	return q.inner.Word(&r.target, wire.Xor, off, mask, nil)
}

// Store posts a [Remote.Store].
func (q *Queue) Store(r *Remote, off int64, value uint64) Op {
	return q.inner.Word(&r.target, wire.Swap, off, value, nil)
}

// FetchAdd posts a [Remote.FetchAdd]. Here and below, the result goes to old, unless that is nil.
func (q *Queue) FetchAdd(r *Remote, off int64, delta uint64, old *uint64) Op {
	return q.inner.Atomic(&r.target, wire.Add, off, delta, 0, old)
}

// FetchAnd posts a [Remote.FetchAnd].
func (q *Queue) FetchAnd(r *Remote, off int64, mask uint64, old *uint64) Op {
	return q.inner.Atomic(&r.target, wire.And, off, mask, 0, old)
}

// FetchOr posts a [Remote.FetchOr].
func (q *Queue) FetchOr(r *Remote, off int64, mask uint64, old *uint64) Op {
	return q.inner.Atomic(&r.target, wire.Or, off, mask, 0, old)
}

// FetchXor posts a [Remote.FetchXor].
func (q *Queue) FetchXor(r *Remote, off int64, mask uint64, old *uint64) Op {
	return q.inner.Atomic(&r.target, wire.Xor, off, mask, 0, old)
}

// Swap posts a [Remote.Swap].
func (q *Queue) Swap(r *Remote, off int64, value uint64, old *uint64) Op {
	return q.inner.Atomic(&r.target, wire.Swap, off, value, 0, old)
}

// CompareAndSwap posts a [Remote.CompareAndSwap].
func (q *Queue) CompareAndSwap(r *Remote, off int64, want, next uint64, old *uint64) Op {
	return q.inner.Atomic(&r.target, wire.CompareAndSwap, off, want, next, old)
}

// Load posts a [Remote.Load].
func (q *Queue) Load(r *Remote, off int64, value *uint64) Op {
	return q.inner.Atomic(&r.target, wire.Load, off, 0, 0, value)
}

// Persist posts a Fence and a [Remote.Persist]. It travels with the writes before it, in one round trip.
// The fence is for all of the queue's work, so give each replica a queue of its own.
func (q *Queue) Persist(r *Remote, off, n int64) Op { return q.inner.Persist(&r.target, off, n) }

// Send posts a Fence and a [Peer.Send], so the message arrives only once all earlier work has succeeded.
func (q *Queue) Send(p *Peer, msg []byte) Op { return q.inner.Transfer(&p.target, wire.Send, 0, msg) }

// Fence keeps later posts from starting until earlier ones are complete. If any
// of those failed, later posts fail with [ErrSkipped] until a wait has reported it.
func (q *Queue) Fence() { q.inner.Fence() }

// Flush starts the posted work now. It is worth calling before a long computation
// on every processor, since Go may then run the queue's timer 20 ms late.
func (q *Queue) Flush() { q.inner.Flush() }

// Ready is Flush, and returns a channel that is closed once everything posted
// so far has finished, for use in a select. Wait then gives the outcome at once.
func (q *Queue) Ready() <-chan struct{} { return q.inner.Ready() }

// Wait is WaitFor the latest post.
func (q *Queue) Wait(ctx context.Context) error { return q.inner.Wait(ctx) }

// WaitFor waits until every post up to op has finished, and returns an [*OpError]
// for each failure that no wait has reported. If ctx ends first, those posts are
// cancelled, and no others. Either way their buffers are free, and the queue lives on.
func (q *Queue) WaitFor(ctx context.Context, op Op) error { return q.inner.WaitFor(ctx, op) }

// Close cancels unfinished work with [ErrClosed], and returns what Wait would have.
func (q *Queue) Close() error { return q.inner.Close() }
