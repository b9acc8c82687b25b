package control

import (
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// A window bounds unread messages. A sender waits for credit before it posts
// one, so a full inbox never holds up a lane that memory operations share.
type window struct {
	credit atomic.Int64 // that this end may spend

	mu     sync.Mutex
	unread int64 // of the peer's messages
	owed   int64 // read and not yet credited
}

// Spend takes credit for a message, if there is enough. The gate rings when there is more.
func (s *Session) Spend(cost int64) bool {
	for {
		credit := s.window.credit.Load()
		if credit < cost {
			return false
		}
		if s.window.credit.CompareAndSwap(credit, credit-cost) {
			return true
		}
	}
}

// Refund gives credit back.
func (s *Session) Refund(cost int64) {
	s.window.credit.Add(cost)
	s.Gate().Ring()
}

func (s *Session) deliver(kind wire.Kind, call uint64, data []byte) wire.Status {
	if s.path.Load() == nil { // No honest peer is this early.
		return wire.InboxFull
	}
	if kind == wire.Reply { // Its caller is waiting for it.
		return s.receiver.Deliver(kind, call, data)
	}
	w, cost := &s.window, wire.MessageCost(len(data))
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.unread+cost > wire.MessageWindow {
		return wire.InboxFull
	}
	status := s.receiver.Deliver(kind, call, data)
	if status == wire.OK {
		w.unread += cost
	}
	return status
}

// Received says that the program has taken a message of n bytes.
func (s *Session) Received(n int) {
	w, cost := &s.window, wire.MessageCost(n)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.unread -= cost
	if w.owed += cost; w.owed >= wire.MessageWindow/8 {
		s.line.note(wire.Note{Credit: &w.owed})
		w.owed = 0
	}
}
