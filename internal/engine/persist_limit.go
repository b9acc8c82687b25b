package engine

import (
	"math/bits"
	"sync"

	"github.com/yonder-rdma/yonder/internal/transport"
)

// maxPersistParts keeps a requester within what an owner promises. The owner counts
// a flush until it has the reply to its outcome, which is later than this end does.
const maxPersistParts = maxFlushing / 2

// A persistLimit makes the Persists wait, in order, that an owner would refuse.
type persistLimit struct {
	mu      sync.Mutex
	parts   int
	waiting transport.List
}

// persistLanes returns a bit for each lane on which a Persist has a part.
func persistLanes(b *transport.Batch) uint32 { return max(b.After, 1<<transport.SmallLane) }

// enter reports whether b may start now. Otherwise a later call of leave returns it.
func (l *persistLimit) enter(b *transport.Batch) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.parts >= maxPersistParts || l.waiting.Front() != nil {
		l.waiting.Push(b)
		return false
	}
	l.parts += bits.OnesCount32(persistLanes(b))
	return true
}

// leave counts one part as finished, and returns a Persist that may start now, or nil.
func (l *persistLimit) leave() *transport.Batch {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.parts--
	b := l.waiting.Front()
	if b == nil || l.parts >= maxPersistParts {
		return nil
	}
	l.waiting.Remove(b)
	l.parts += bits.OnesCount32(persistLanes(b))
	return b
}

// abandon withdraws a Persist that still waits. One that has started goes on, since it has no buffer.
func (l *persistLimit) abandon(b *transport.Batch) transport.Fate {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.waiting.Has(b) {
		return transport.Detached
	}
	l.waiting.Remove(b)
	return transport.Withdrawn
}

// startPersist starts one that has waited.
func (e *Engine) startPersist(b *transport.Batch) {
	if task := e.persists.post(b, *e.lanes.Load()); task != nil {
		task.Wake()
	}
}
