package yonder

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// maxUnread limits a node's unread messages. Each peer has a window of its own,
// but messages outlive their senders, and there may be many of those.
const maxUnread = 256 << 20

// An inbox holds the messages of all of a node's peers.
type inbox struct {
	bell   chan struct{}
	closed chan struct{}
	// outlives keeps the messages that are unread at the end for Receive.
	outlives atomic.Bool

	mu       sync.Mutex
	messages []Message
	unread   int64
}

func newInbox() *inbox {
	return &inbox{bell: make(chan struct{}, 1), closed: make(chan struct{})}
}

func (in *inbox) put(m Message) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	cost := wire.MessageCost(len(m.Data))
	if in.unread+cost > maxUnread {
		return false
	}
	in.messages, in.unread = append(in.messages, m), in.unread+cost
	in.ring()
	return true
}

func (in *inbox) ring() {
	select {
	case in.bell <- struct{}{}:
	default:
	}
}

func (in *inbox) take(ctx context.Context) (Message, error) {
	for {
		select {
		case <-in.closed:
			if m, ok := in.pop(); ok && in.outlives.Load() {
				return m, nil
			}
			return Message{}, errNodeClosed
		default:
		}
		if m, ok := in.pop(); ok {
			return m, nil
		}
		select {
		case <-in.bell:
		case <-in.closed:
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

func (in *inbox) close() { close(in.closed) }
