package filecopy

import (
	"context"
	"errors"
	"sync"

	"github.com/yonder-rdma/yonder/internal/errs"
)

// served is the server's half of a copy.
type served struct {
	ctx      context.Context // ends when the copy is to be dropped
	drop     context.CancelCauseFunc
	ended    chan struct{}
	admitted bool // It has had its turn. The server's lock guards it.

	mu     sync.RWMutex // held for reading by each step
	turn   *turn
	source *source
	sink   *sink
}

func (c *served) pass(req request) error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.turn == nil {
		return errNoCopy
	}
	c.turn.step()
	var size int64
	var move func([]byte, int64) error
	if c.source != nil {
		size, move = c.source.size, c.source.pass
	} else {
		size, move = c.sink.size, c.sink.pass
	}
	slot := c.turn.staging.Bytes()
	if err := errors.Join(errs.Outside(req.At, req.N, int64(len(slot))), errs.Outside(req.Off, req.N, size)); err != nil {
		return err
	}
	return move(slot[req.At:][:req.N], req.Off)
}

func (c *served) finish(theirs uint32) (rep reply, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.turn == nil:
		err = errNoCopy
	case c.source != nil:
		rep.Sum, err = c.source.seal(c.ctx)
	default:
		rep.Durable, err = c.sink.durable, c.sink.commit(theirs)
	}
	c.release()
	return rep, err
}

func (c *served) release() {
	if c.source != nil {
		c.source.close()
	}
	if c.sink != nil {
		c.sink.close()
	}
	if c.turn != nil {
		c.turn.end()
	}
	c.turn, c.source, c.sink = nil, nil, nil
}
