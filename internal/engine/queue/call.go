package queue

import (
	"cmp"
	"context"
	"sync"

	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A call is a queue for one blocking call at a time, with a place for an atomic's result.
type call struct {
	Queue
	old uint64
}

var spareCalls = sync.Pool{New: func() any { return &call{Queue: Queue{last: none, blocking: true, flow: flows.Add(1)}} }}

// Do performs one operation and waits for it. An atomic has its operands in a
// and b, a Persist its length in a, and all others their bytes in buf.
func Do(ctx context.Context, t *Target, kind wire.Kind, off int64, buf []byte, a, b uint64) (old uint64, err error) {
	if kind.IsAtomic() {
		kind |= wire.Fetch
	}
	attempt, ended := transport.Declined, ctx.Err()
	op := transport.Single{Kind: kind, Region: t.Region, Off: uint64(off), Buf: buf, A: a, B: b}
	if shut := t.Door.Enter(kind == wire.Reply); shut != nil {
		t.countOne(kind, 0, shut)
		return 0, failure{0, t, kind, off, cmp.Or(t.Gone(), shut)}.opError()
	}
	defer t.Door.Leave()
	if ended == nil && t.expresses(kind, off, op.Size()) {
		if attempt, old, err = t.Express.Try(ctx, op); attempt == transport.Crowded {
			old, err = ride(ctx, t, &op)
		}
		if attempt == transport.Done || attempt == transport.Crowded {
			t.countOne(kind, op.Size(), err)
			if err != nil {
				return 0, failure{0, t, kind, off, err}.opError()
			}
			return old, nil
		}
	}

	c := spareCalls.Get().(*call)
	s, e, n := shape{target: t, kind: kind, size: op.Size()}, entry{off, a, b, buf}, int64(op.Size())
	if kind == wire.Persist {
		s.size, n = 8, int64(a)
	} else if kind.IsAtomic() {
		e.buf = wire.WordBytes(&c.old)
	}
	if attempt == transport.Declined {
		c.post(s, e, t.check(kind, off, n))
	} else {
		c.post(s, e, nil)
		c.adopt(attempt == transport.Overdue)
	}
	if ended != nil {
		c.cut, c.cutBy = c.posts, ended
	}
	if err := c.Wait(ctx); err != nil {
		if failed, ok := err.(*OpError); ok {
			failed.Op = 0
		}
		return 0, err // A link may still hold the batch, so the queue is not used again.
	}
	old = c.old
	c.forget()
	spareCalls.Put(c)
	return old, nil
}

// adopt starts a batch whose operation is on its way already.
func (c *call) adopt(overdue bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.unstarted
	c.unstarted, c.overdue = nil, overdue
	b.seal()
	b.stage.Store(flying)
	b.link, b.task = b.target.Engine, b.target.Express.Adopt(&b.Batch)
	c.depend(b, 1)
}

// Interrupted returns the error of a direct write or atomic under which the mapping went away.
func Interrupted(t *Target, kind wire.Kind, off int64) error {
	cause := t.Gone()
	if cause == nil {
		cause = errs.ErrRevoked
	}
	t.countOne(kind, 0, cause)
	return failure{0, t, kind, off, errs.Uncertain(cause)}.opError()
}
