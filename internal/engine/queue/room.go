package queue

import (
	"context"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A post has no context, so one that waits for room can outlast its caller's deadline.
// A queue is therefore limited by the memory that it really holds, which leaves room
// for a million operations of 8 bytes, 30,000 of up to 1 MiB, or at least 4,000 larger ones.
//
// Everything here runs under the queue's lock.
const (
	// A queue is full when it has maxBytes in at least minBatches.
	maxBytes   = 32 << 20
	minBatches = 1024
	// A queue that reaches minBatches waits this long for half of them before it grows further.
	// Where the link keeps up, the batches then stay few and in the CPU's cache.
	catchUp = time.Millisecond
	// batchBytes covers a batch without its slices, and a link's record of it.
	batchBytes = 1 << 10
	// partBytes covers a link's record of each MiB that may take a stripe of its own.
	partBytes = 384
)

func (q *Queue) full() bool { return q.length >= minBatches && q.bytes >= maxBytes }

// charge counts the memory that an unfinished batch holds now.
func (q *Queue) charge(b *batch) {
	bytes := batchBytes + 8*cap(b.offs) + 8*cap(b.ops) + cap(b.data) + 24*cap(b.bufs)
	if b.size > wire.MaxPayload {
		bytes += partBytes * min(b.size/wire.MaxPayload+1, transport.MaxStripes)
	}
	q.bytes += bytes - b.charged
	b.charged = bytes
}

// makeRoom waits until the queue can take another batch, for as long as its work goes on
// finishing. Once that has stood still for the Patience, posts fail at once until it moves again.
func (q *Queue) makeRoom() error {
	if q.closed {
		return errQueueClosed
	}
	if q.length < minBatches/2 {
		q.deep = false
	}
	if q.length < minBatches || q.deep && !q.full() {
		return nil
	}
	q.attended = true
	defer q.leave()
	q.advance()
	if !q.deep {
		q.deep = !q.awaitFewer(minBatches/2, catchUp)
	}
	for q.full() && q.stuck == nil {
		if !q.awaitFewer(q.length, q.node.Patience) {
			q.stuck = errs.Errorf(errs.ErrTooLarge, "the queue is full, and none of its work has finished within the PeerTimeout of %v", q.node.Patience)
		}
	}
	return q.stuck
}

// awaitFewer reports whether fewer than n batches are unfinished within the limit.
func (q *Queue) awaitFewer(n int, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	for q.length >= n && ctx.Err() == nil {
		q.await(ctx)
	}
	return q.length < n
}

// Batches of one operation are reused apart from those that gather many, which have grown large.
const (
	gathering = iota
	single
	classes
)

func (s shape) class() int {
	if s.ordered() || s.size >= alone {
		return single
	}
	return gathering
}

var spareBatches [classes]sync.Pool

// newBatch returns an unused batch for a shape.
func (q *Queue) newBatch(s shape) *batch {
	free := &q.free[s.class()]
	if last := len(*free) - 1; last >= 0 {
		b := (*free)[last]
		(*free)[last] = nil
		*free = (*free)[:last]
		return b
	}
	b, ok := spareBatches[s.class()].Get().(*batch)
	if !ok {
		b = &batch{}
		b.Finished = b.land
	}
	return b
}

// shrink gives up the unused batches beyond keep of each class. Only the poster may call it.
func (q *Queue) shrink(keep int) {
	for class, free := range q.free {
		if len(free) <= keep {
			continue
		}
		q.forget()
		for _, b := range free[keep:] {
			clear(b.bufs)
			b.queue, b.shape, b.words = nil, shape{}, nil
			spareBatches[class].Put(b)
		}
		clear(free[keep:])
		q.free[class] = free[:keep]
	}
}
