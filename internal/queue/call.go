package queue

import (
	"context"
	"sync"

	"github.com/yonder-rdma/yonder/internal/finding"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Call is a queue for one blocking call at a time, with a place for an atomic's result.
type Call struct {
	Queue
	Old uint64
}

var spareCalls = sync.Pool{New: func() any { return &Call{Queue: Queue{last: none, blocking: true}} }}

// NewCall returns a queue on which to post one operation, and then Finish.
func NewCall() *Call { return spareCalls.Get().(*Call) }

// Finish waits for the operation, and gives the queue up.
func (c *Call) Finish(ctx context.Context) (old uint64, err error) {
	if err := ctx.Err(); err != nil {
		c.cut, c.cutBy = c.posts, err
	}
	if err := c.Wait(ctx); err != nil {
		if failed, ok := err.(*OpError); ok {
			failed.Op = 0
		}
		return 0, err // A link may still hold the batch, so the queue is not used again.
	}
	old = c.Old
	c.forget()
	spareCalls.Put(c)
	return old, nil
}

// Interrupted returns the error of a direct write or atomic under which the mapping went away.
func Interrupted(t *Target, kind wire.Kind, off int64) error {
	cause := t.Gone()
	if cause == nil {
		cause = finding.ErrRevoked
	}
	return failure{0, t, kind, off, finding.Uncertain(cause)}.opError()
}
