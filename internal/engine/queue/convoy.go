package queue

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// A convoy is one batch of the small blocking calls of many goroutines. Its first
// rider lets the others that can run do so, and then posts it.
//
// It has its own copy of every payload and result. So a rider that is cancelled
// just leaves, and its operation goes on without it.
type convoy struct {
	transport.Batch
	target  *Target
	task    *progress.Task
	results []byte
	aboard  atomic.Int32 // riders that have not left, and the link

	// Guarded by the lock of the target's convoys.
	bells     []chan struct{}
	deserters int
	landed    bool
}

// convoys are those of one target that riders may still join.
type convoys struct {
	mu   sync.Mutex
	open []*convoy
}

var (
	spareConvoys = sync.Pool{New: func() any { return new(convoy) }}
	spareBells   = sync.Pool{New: func() any { return make(chan struct{}, 1) }}
)

// ride performs op in a convoy.
func ride(ctx context.Context, t *Target, op *transport.Single) (old uint64, err error) {
	bell := spareBells.Get().(chan struct{})
	c, seat := t.board(op, bell)
	defer c.leave()
	if seat == 0 {
		progress.Yield()
		c.depart()
	}
	if !await(ctx, bell) && c.desert() {
		return 0, c.Interrupted(ctx.Err())
	}
	if len(bell) == 0 {
		spareBells.Put(bell)
	}
	if c.Failed(seat) {
		return 0, c.Err
	}
	return op.Deliver(c.results[seat*op.Kind.Returns(c.Size):]), nil
}

func (t *Target) board(op *transport.Single, bell chan struct{}) (c *convoy, seat int) {
	cs, size := &t.convoys, op.Size()
	cs.mu.Lock()
	defer cs.mu.Unlock()
	i := slices.IndexFunc(cs.open, func(c *convoy) bool {
		return c.Kind == op.Kind && c.Size == size && len(c.Offs) < shape{kind: op.Kind, size: size}.most()
	})
	if i < 0 {
		c = spareConvoys.Get().(*convoy)
		if c.Finished == nil {
			c.Finished = c.land
		}
		c.target, c.task, c.Kind, c.Size, c.Region = t, t.Express.Task(), op.Kind, size, t.Region
		c.aboard.Store(1)
		c.task.Enter()
		i, cs.open = len(cs.open), append(cs.open, c)
	}
	c = cs.open[i]
	c.aboard.Add(1)
	c.Offs, c.Data, c.bells = append(c.Offs, op.Off), op.AppendPayload(c.Data), append(c.bells, bell)
	return c, len(c.Offs) - 1
}

func (c *convoy) depart() {
	cs := &c.target.convoys
	cs.mu.Lock()
	cs.open = slices.DeleteFunc(cs.open, func(other *convoy) bool { return other == c })
	cs.mu.Unlock()
	c.results = grow(c.results, c.Frame().Returns())
	for at := 0; at < c.Frame().Returns(); at += c.Size {
		c.Bufs = append(c.Bufs, c.results[at:][:c.Size])
	}
	if task := c.target.Engine.Post(&c.Batch); task != nil {
		task.Wake()
	}
}

// desert reports whether the convoy is still under way, and then keeps later
// operations from overtaking it. One with no rider left is not sent at all, if
// it has not been: callers with deadlines could pile them up on a slow link.
func (c *convoy) desert() bool {
	cs := &c.target.convoys
	cs.mu.Lock()
	if c.landed {
		cs.mu.Unlock()
		return false
	}
	c.deserters++
	if c.deserters == 1 && c.Kind.Mutates() {
		c.target.Peer.Gate().Hold()
	}
	empty := c.deserters == len(c.bells)
	cs.mu.Unlock()
	if empty && c.target.Engine.Abandon(&c.Batch, len(c.Offs)) == transport.Withdrawn {
		c.land()
	}
	return true
}

func (c *convoy) land() {
	cs := &c.target.convoys
	cs.mu.Lock()
	c.landed = true
	for _, bell := range c.bells {
		bell <- struct{}{}
	}
	cs.mu.Unlock()
	if c.deserters > 0 && c.Kind.Mutates() {
		c.target.Peer.Gate().Release()
	}
	c.leave()
}

func (c *convoy) leave() {
	if c.aboard.Add(-1) > 0 {
		return
	}
	c.task.Exit()
	c.Reset()
	clear(c.bells)
	c.Offs, c.Data, c.Bufs, c.bells = c.Offs[:0], c.Data[:0], c.Bufs[:0], c.bells[:0]
	c.target, c.task, c.deserters, c.landed = nil, nil, 0, false
	spareConvoys.Put(c)
}
