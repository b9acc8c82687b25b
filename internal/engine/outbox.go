package engine

import (
	"sync"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// An outbox holds messages until the peer can take them, so that a full inbox never holds up a lane.
//
// A message waits for credit, first come first served, and then goes without asking. A peer
// whose node has too many unread messages refuses it, and says when it has set room aside for
// it. The message is then sent again. No new one starts meanwhile, since it would take that room.
//
// Its lock comes after a requester's.
type outbox struct {
	engine *Engine

	mu       sync.Mutex
	credit   int64
	waiting  transport.List // for credit
	refused  transport.List // and waiting for room
	repeats  int            // messages that are under way for the second time
	room     int64          // that the peer has set aside
	unwanted int64          // the cost of refused messages that were then cancelled
	giveBack func(room int64)
	cause    error
}

// The stages of a message, in a batch's Stage.
const (
	needsCredit = iota + 1
	underWay
	needsRoom
	underWayAgain
	ended
)

// takesCredit reports whether a batch goes through the outbox. A reply does not, so that unread messages cannot hold it up.
func takesCredit(b *transport.Batch) bool { return b.Kind == wire.Send || b.Kind == wire.Call }

func cost(b *transport.Batch) int64 { return wire.MessageCost(b.Size) }

// Credit says that the peer's program has received messages of that cost.
func (e *Engine) Credit(n int64) {
	o := &e.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	o.credit = addWithinWindow(o.credit, n)
	o.dispatch()
}

// Room says that the peer has set room aside for messages that it refused.
// What they no longer need goes to giveBack, which must not block.
func (e *Engine) Room(n int64, giveBack func(room int64)) {
	o := &e.outbox
	o.mu.Lock()
	defer o.mu.Unlock()
	o.room, o.giveBack = addWithinWindow(o.room, n), giveBack
	o.dispatch()
}

// addWithinWindow adds a number that the peer has sent, which may be anything.
func addWithinWindow(sum, n int64) int64 { return sum + min(max(n, 0), wire.MessageWindow-sum) }

func (o *outbox) post(b *transport.Batch) *progress.Task {
	task, cause := o.add(b)
	if cause != nil {
		b.FailAll(cause)
		b.Finished()
	}
	return task
}

func (o *outbox) add(b *transport.Batch) (*progress.Task, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch {
	case o.cause != nil:
		b.Stage = ended
		return nil, o.cause
	case o.waiting.Front() == nil && o.mayStart(b):
		return o.start(b), nil
	}
	b.Stage = needsCredit
	o.waiting.Push(b)
	return nil, nil
}

func (o *outbox) mayStart(b *transport.Batch) bool {
	return o.credit >= cost(b) && o.refused.Front() == nil && o.repeats == 0 && o.unwanted == 0
}

// start always returns a task, since the outbox closes before the lanes do.
func (o *outbox) start(b *transport.Batch) *progress.Task {
	o.credit -= cost(b)
	b.Stage = underWay
	return o.engine.route(b)
}

// dispatch starts what can start now.
func (o *outbox) dispatch() {
	for b := o.refused.Front(); b != nil && o.room >= cost(b); b = o.refused.Front() {
		o.refused.Remove(b)
		o.room -= cost(b)
		o.repeats++
		b.Stage = underWayAgain
		o.requester(b).post(b).Wake()
	}
	if spare := min(o.room, o.unwanted); spare > 0 && o.refused.Front() == nil {
		o.room -= spare
		o.unwanted -= spare
		o.giveBack(spare)
	}
	for b := o.waiting.Front(); b != nil && o.mayStart(b); b = o.waiting.Front() {
		o.waiting.Remove(b)
		o.start(b).Wake()
	}
}

// requester returns that of a message which has started. It keeps its lane.
func (o *outbox) requester(b *transport.Batch) *requester {
	return (*o.engine.lanes.Load())[b.Lane].requester
}

// answered reports whether a message that has left its lane is finished, or will be sent again.
func (o *outbox) answered(b *transport.Batch, refused bool) (finished bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	defer o.dispatch()
	if b.Stage == underWayAgain {
		o.repeats--
	}
	b.Stage = ended
	switch {
	case !refused:
	case b.Detached || b.Err != wire.ErrInboxFull:
		o.forgo(b)
	case o.cause != nil:
		b.FailAll(o.cause)
	default:
		b.Reset()
		b.Stage = needsRoom
		o.refused.Push(b)
		return false
	}
	return true
}

// forgo gives up a message for which the peer sets room aside, or has.
func (o *outbox) forgo(b *transport.Batch) {
	o.credit += cost(b)
	o.unwanted += cost(b)
}

func (o *outbox) abandon(b *transport.Batch) transport.Fate {
	for {
		switch o.withdraw(b) {
		case needsCredit, needsRoom:
			return transport.Withdrawn
		case ended:
			return transport.Finished
		}
		switch o.requester(b).abandon(b, 1) {
		case transport.Withdrawn:
			o.unsent(b)
			return transport.Withdrawn
		case transport.Detached:
			return transport.Detached
		}
		// It has just been answered, perhaps with a refusal.
	}
}

// withdraw removes a message that waits, and returns the stage that it had.
func (o *outbox) withdraw(b *transport.Batch) uint8 {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch b.Stage {
	case needsCredit:
		o.waiting.Remove(b)
	case needsRoom:
		o.refused.Remove(b)
		o.forgo(b)
	default:
		return b.Stage
	}
	o.dispatch()
	return b.Stage
}

// unsent undoes the start of a message that its lane has given back.
func (o *outbox) unsent(b *transport.Batch) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if b.Stage == underWayAgain {
		o.repeats--
		o.room += cost(b)
		o.forgo(b)
	} else {
		o.credit += cost(b)
	}
	o.dispatch()
}

// close fails the messages that wait, none of which the peer has taken.
func (o *outbox) close(cause error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.cause = cause
	for _, list := range []*transport.List{&o.refused, &o.waiting} {
		for b := list.Front(); b != nil; b = list.Front() {
			list.Remove(b)
			b.Stage = ended
			b.FailAll(cause)
			b.Finished()
		}
	}
}
