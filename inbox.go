package yonder

import (
	"context"
	"sync"

	"github.com/yonder-rdma/yonder/internal/control"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// maxUnread limits a node's unread messages.
const maxUnread = 256 << 20

// An inbox holds the messages of all of a node's peers.
type inbox struct {
	budget control.Budget // keeps it from growing without limit
	bell   chan struct{}
	last   chan struct{} // closed once no more will come
	end    func()        // closes it

	mu       sync.Mutex
	messages []Message
	unread   int64
	closed   bool
}

func newInbox() *inbox {
	in := &inbox{bell: make(chan struct{}, 1), last: make(chan struct{})}
	in.budget.Limit = maxUnread
	in.end = sync.OnceFunc(func() { close(in.last) })
	return in
}

// ended reports whether the node has shut down or closed.
func (in *inbox) ended() bool {
	select {
	case <-in.last:
		return true
	default:
		return false
	}
}

func (in *inbox) put(m Message) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.closed { // It is dropped like one that came a moment earlier.
		return
	}
	cost := wire.MessageCost(len(m.Data))
	in.messages, in.unread = append(in.messages, m), in.unread+cost
	in.ring()
}

func (in *inbox) ring() {
	select {
	case in.bell <- struct{}{}:
	default:
	}
}

func (in *inbox) take(ctx context.Context) (Message, error) {
	for {
		ended := in.ended()
		if m, ok := in.pop(); ok {
			return m, nil
		} else if ended {
			return Message{}, errs.ErrNodeClosed
		}
		select {
		case <-in.bell:
		case <-in.last:
		case <-ctx.Done():
			return Message{}, ctx.Err()
		}
	}
}

func (in *inbox) pop() (m Message, ok bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if len(in.messages) == 0 {
		return Message{}, false
	}
	m, in.messages[0], in.messages = in.messages[0], Message{}, in.messages[1:]
	in.unread -= wire.MessageCost(len(m.Data))
	if len(in.messages) > 0 {
		in.ring() // Another receiver may be waiting.
	}
	return m, true
}

func (in *inbox) size() int64 {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.unread
}

// close ends the inbox, and drops what it still has.
func (in *inbox) close() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.messages, in.unread, in.closed = nil, 0, true
	in.end()
}
