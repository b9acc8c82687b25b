package emulate

import (
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/progress"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// An end is what a requester and a responder have in common: one stream, stepped under one lock.
type end struct {
	task   *progress.Task
	broken func(error)
	// replies counts the bytes of replies that have been sent or received.
	replies atomic.Uint64

	mu      sync.Mutex
	stream  transport.Stream
	stopped bool
	vector  [][]byte
	moved   int  // bytes, in this step
	woke    bool // a goroutine, in this step
}

// move calls one of the stream's methods on the vector, which it empties.
func (e *end) move(op func([][]byte) (int, error)) (n int, fault bool) {
	if e.stopped || len(e.vector) == 0 {
		return 0, false
	}
	n, err := op(e.vector)
	clear(e.vector)
	e.vector = e.vector[:0]
	if err != nil && err != transport.ErrFault {
		e.fail(err)
	}
	e.moved += n
	return n, err == transport.ErrFault
}

func (e *end) fail(err error) {
	e.stopped = true
	e.broken(err)
}

// status sums up a step that did something.
func (e *end) status(streaming bool) progress.Status {
	status := progress.Moved
	if streaming || e.moved >= bulkFrom {
		status |= progress.Streaming
	}
	if e.woke {
		status |= progress.Woke
	}
	return status
}

func (e *end) watch(read, write bool) {
	if !e.stopped && (read || write) {
		if err := e.stream.Watch(e.task, read, write); err != nil {
			e.fail(err)
		}
	}
}
