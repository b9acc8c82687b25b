package filecopy

import (
	"context"
	"errors"
	"sync"

	"github.com/yonder-rdma/yonder/internal/errs"
)

// A session is the server's half of one copy. It has either a source or a sink.
type session struct {
	ctx   context.Context // ends when the copy is to be dropped
	drop  context.CancelCauseFunc
	ended chan struct{}

	mu     sync.RWMutex // held for reading by each step
	size   int64
	ticket *ticket
	source *source
	sink   *sink
}

// pass moves one chunk between the staging region and the file.
func (c *session) pass(req request) error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.ticket == nil {
		return errNoCopy
	}
	c.ticket.step()
	slot := c.ticket.staging.Bytes()
	if err := errors.Join(errs.Outside(req.At, req.N, int64(len(slot))), errs.Outside(req.Off, req.N, c.size)); err != nil {
		return err
	}
	b := slot[req.At:][:req.N]
	if c.source != nil {
		return c.source.readChunk(b, req.Off)
	}
	return c.sink.writeChunk(b, req.Off)
}

func (c *session) finish(theirs uint32) (rep reply, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ticket == nil:
		err = errNoCopy
	case c.source != nil:
		rep.Sum, err = c.source.finalSum(c.ctx)
	default:
		rep.Durable = c.sink.durable
		err = c.sink.commit(theirs)
	}
	c.release()
	return rep, err
}

// release frees what the session holds. The caller holds c.mu.
func (c *session) release() {
	if c.source != nil {
		c.source.close()
	}
	if c.sink != nil {
		c.sink.close()
	}
	if c.ticket != nil {
		c.ticket.end()
	}
	c.ticket = nil
	c.source = nil
	c.sink = nil
}
