package engine

import (
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// An end is what a requester and a responder have in common: one stream, stepped under one lock.
type end struct {
	task   *progress.Task
	broken func(error)
	// replies counts the bytes of replies that have been sent or received.
	replies uint64 // atomic
	// blocked is set when the stream has had nothing to give, or no room, and cleared by the watchdog.
	blocked atomic.Bool
	// trickling is set when bytes have arrived that the stream cannot give yet, and cleared likewise. On a slow link a record takes long.
	trickling atomic.Bool

	mu      sync.Mutex
	stream  transport.Stream
	stopped bool
	vector  [][]byte
	moved   int    // bytes, in this step
	woke    bool   // a goroutine, in this step
	rested  uint64 // replies, at the last rest
}

// read, write and lend use the stream on the vector, which they empty.
func (e *end) read(polls int) (n int, fault bool) {
	var err error
	for ; polls > 0 && n == 0 && err == nil && e.ready(); polls-- {
		n, err = e.stream.Read(e.vector)
	}
	if err == transport.ErrIncomplete {
		e.trickling.Store(true)
		err = nil
	}
	return e.account(n, err)
}

func (e *end) write() (n int, fault bool) {
	if !e.ready() {
		return e.account(0, nil)
	}
	return e.account(e.stream.Write(e.vector))
}

func (e *end) lend(l transport.Lender) (n int, fault bool) {
	if !e.ready() {
		return e.account(0, nil)
	}
	return e.account(l.Lend(e.vector))
}

func (e *end) ready() bool { return !e.stopped && len(e.vector) > 0 }

func (e *end) account(n int, err error) (int, bool) {
	if n == 0 && e.ready() && !e.blocked.Load() {
		e.blocked.Store(true)
	}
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

// rest lets the stream give back what it needs only while busy, if it has been idle since the last call.
func (e *end) rest() {
	if !e.mu.TryLock() {
		return
	}
	defer e.mu.Unlock()
	replies := atomic.LoadUint64(&e.replies)
	if s, ok := e.stream.(transport.Rester); ok && replies == e.rested && !e.stopped {
		s.Rest()
	}
	e.rested = replies
}

func (e *end) watch(read, write bool) {
	if !e.stopped && (read || write) {
		if err := e.stream.Watch(e.task, read, write); err != nil {
			e.fail(err)
		}
	}
}
