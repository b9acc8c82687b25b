package control

import (
	"container/list"
	"sync"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Budget limits the unread messages of a node. Each peer has a window of its own,
// but there may be many peers, and messages outlive their senders.
//
// A message that does not fit is refused. Its session then waits in line until there is room,
// which is set aside for it, and the peer is told to send the message again.
type Budget struct {
	Limit int64

	mu      sync.Mutex
	used    int64     // by unread messages, and by room that is set aside
	waiting list.List // of *Session
}

func (b *Budget) fits(cost int64) bool { return b.used == 0 || b.used+cost <= b.Limit }

// A window bounds the unread messages of one session. The lock of its budget guards it.
type window struct {
	budget   *Budget
	unread   int64
	arriving int64 // the part of unread that has not come whole
	owed     int64 // read and not yet credited

	wanted   int64         // the cost of the messages that were refused
	place    *list.Element // in the budget's line
	reserved int64         // room that is set aside
	unused   int           // ticks since the peer last took any of it
}

// Share makes the session's messages count against a node's budget. It is for Config.Welcome to call.
func (s *Session) Share(b *Budget) { s.window.budget = b }

// deliver takes a message that has been admitted.
func (s *Session) deliver(kind wire.Kind, call uint64, data []byte) wire.Status {
	if kind != wire.Reply {
		s.window.arrived(wire.MessageCost(len(data)))
	}
	return s.receiver.Deliver(kind, call, data)
}

func (w *window) arrived(cost int64) {
	w.budget.mu.Lock()
	defer w.budget.mu.Unlock()
	w.arriving -= cost
}

// admit counts a message as unread from its first byte, or else puts the session in line for it.
func (s *Session) admit(kind wire.Kind, size int) bool {
	if s.path.Load() == nil { // No honest peer is this early.
		return false
	}
	if kind == wire.Reply { // Its caller is waiting for it.
		return true
	}
	w, b, cost := &s.window, s.window.budget, wire.MessageCost(size)
	b.mu.Lock()
	defer b.mu.Unlock()
	if w.unread+w.wanted+cost > wire.MessageWindow { // The peer has not waited for credit.
		return false
	}
	reserved := min(w.reserved, cost)
	if more := cost - reserved; more > 0 && (b.waiting.Len() > 0 || !b.fits(more)) {
		w.wanted += cost
		if w.place == nil {
			w.place = b.waiting.PushBack(s)
		}
		return false
	}
	b.used += cost - reserved
	w.reserved -= reserved
	w.unread += cost
	w.arriving += cost
	w.unused = 0
	return true
}

// Received says that the program has taken a message of n bytes.
func (s *Session) Received(n int) {
	w, b, cost := &s.window, s.window.budget, wire.MessageCost(n)
	b.mu.Lock()
	defer b.mu.Unlock()
	w.unread -= cost
	w.owed += cost
	if w.owed >= wire.MessageWindow/8 {
		s.line.note(wire.Note{Credit: &w.owed})
		w.owed = 0
	}
	b.free(cost)
}

// free gives room to the sessions that wait, in order. The caller holds the lock.
func (b *Budget) free(room int64) {
	b.used -= room
	for b.waiting.Len() > 0 {
		s := b.waiting.Front().Value.(*Session)
		w := &s.window
		if !b.fits(w.wanted) {
			return
		}
		b.waiting.Remove(w.place)
		b.used += w.wanted
		w.reserved += w.wanted
		s.line.note(wire.Note{Room: w.wanted})
		w.wanted, w.place, w.unused = 0, nil, 0
	}
}

// giveBack tells the peer that room which it has set aside is not needed.
func (s *Session) giveBack(room int64) { s.line.note(wire.Note{Unused: room}) }

// release takes back up to that much of the room that is set aside.
func (w *window) release(room int64) {
	w.budget.mu.Lock()
	defer w.budget.mu.Unlock()
	room = min(max(room, 0), w.reserved)
	w.reserved -= room
	w.budget.free(room)
}

// tick takes back room that has gone unused for limit ticks, so that no peer can keep it from the others.
func (w *window) tick(limit int) {
	w.budget.mu.Lock()
	defer w.budget.mu.Unlock()
	w.unused++
	if room := w.reserved; room > 0 && w.unused >= limit {
		w.reserved = 0
		w.budget.free(room)
	}
}

// close follows the peer's last message. Those that are unread go on counting.
func (w *window) close() {
	b := w.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if w.place != nil {
		b.waiting.Remove(w.place)
	}
	room := w.reserved + w.arriving
	w.wanted, w.place, w.reserved, w.arriving = 0, nil, 0, 0
	b.free(room)
}

// hearOfRoom acts on a note about credit or room.
func (s *Session) hearOfRoom(n wire.Note) {
	p := s.path.Load()
	switch {
	case p == nil:
	case n.Credit != nil:
		p.engine.Credit(*n.Credit)
	case n.Room != 0:
		p.engine.Room(n.Room, s.giveBack)
	default:
		s.window.release(n.Unused)
	}
}
