package engine

import (
	"math/bits"
	"sync"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/fifo"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// maxPersistParts keeps a requester below maxPromised. It leaves a margin, because the owner
// counts a flush until its outcome has been acknowledged, which is longer than this end does.
const maxPersistParts = maxPromised / 2

// persists holds this end's unfinished Persist batches. flush.go describes how the owner answers them.
type persists struct {
	engine *Engine

	mu       sync.Mutex
	lastID   uint64
	parts    map[uint64]*persistPart    // by id
	admitted int                        // parts that have started, or are about to
	waiting  fifo.List[transport.Batch] // batches beyond maxPersistParts
}

// A Persist sends a part on every lane that carries writes which it must follow.
type persistPart struct {
	transport.Batch
	whole *transport.Batch
	words [3]uint64 // the offset, the length and the id
	// The promise and the outcome travel on different streams, so either may arrive first.
	promised, hasOutcome bool
	outcome              error
}

// persistLanes returns a bit for each lane on which b has a part.
func persistLanes(b *transport.Batch) uint32 { return max(b.After, 1<<transport.SmallLane) }

// post starts b, or makes it wait in order if the owner might refuse it.
func (ps *persists) post(b *transport.Batch) *progress.Task {
	b.After &= 1<<len(ps.engine.allLanes()) - 1
	ps.mu.Lock()
	mustWait := ps.admitted >= maxPersistParts || ps.waiting.Len() > 0
	if mustWait {
		ps.waiting.Push(b, &b.Engine.Held)
	} else {
		ps.admit(b)
	}
	ps.mu.Unlock()
	if mustWait {
		return nil
	}
	return ps.start(b)
}

// admit counts the parts of a batch that is about to start. The caller holds ps.mu.
func (ps *persists) admit(b *transport.Batch) {
	b.Engine.Parts = bits.OnesCount32(persistLanes(b))
	ps.admitted += b.Engine.Parts
}

// abandon withdraws a batch that still waits. One that has started goes on, since it uses no buffer of its caller's.
func (ps *persists) abandon(b *transport.Batch) transport.AbandonResult {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if !ps.waiting.Has(&b.Engine.Held) {
		return transport.Detached
	}
	ps.waiting.Remove(&b.Engine.Held)
	return transport.Withdrawn
}

// start posts b's parts. It returns the task of the first, and wakes those of the others.
func (ps *persists) start(b *transport.Batch) (first *progress.Task) {
	for lanes := persistLanes(b); lanes != 0; lanes &= lanes - 1 {
		p := ps.newPart(b, bits.TrailingZeros32(lanes))
		if first == nil {
			first = ps.engine.requester(p.Lane).post(&p.Batch)
		} else {
			ps.engine.requester(p.Lane).post(&p.Batch).Wake()
		}
	}
	return first
}

func (ps *persists) newPart(b *transport.Batch, lane int) *persistPart {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	ps.lastID++
	p := &persistPart{whole: b, words: [3]uint64{b.Offs[0], wire.Words(b.Data)[0], ps.lastID}}
	p.Batch = transport.Batch{
		Kind: wire.Persist, Size: wire.PersistSize, Region: b.Region, Offs: p.words[:1], Data: wire.Bytes(p.words[1:]),
		Flow: b.Flow, Lane: lane, Finished: func() { ps.replied(p) },
	}
	if ps.parts == nil {
		ps.parts = map[uint64]*persistPart{}
	}
	ps.parts[ps.lastID] = p
	return p
}

// replied takes the reply to a part, which is either its outcome or a promise.
func (ps *persists) replied(p *persistPart) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p.promised = p.Err == wire.ErrFlushing
	if !p.promised {
		ps.finish(p, p.Err)
	} else if p.hasOutcome {
		ps.finish(p, p.outcome)
	}
}

// outcomeArrived takes an outcome that the owner has sent in a wire.Persisted request.
func (ps *persists) outcomeArrived(id uint64, t wire.Trailer) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.parts[id]
	if p == nil {
		return
	}
	p.hasOutcome = true
	if !t.OK() {
		p.outcome = t.Err()
	}
	if p.promised {
		ps.finish(p, p.outcome)
	}
}

// finish ends a part, and its batch if that was the last. The caller holds ps.mu.
func (ps *persists) finish(p *persistPart, err error) {
	delete(ps.parts, p.words[2])
	if err != nil {
		p.whole.Fail(0, err)
	}
	p.whole.Engine.Parts--
	if p.whole.Engine.Parts == 0 {
		p.whole.Finished()
	}
	ps.admitted--
	if next := ps.waiting.Front(); next != nil && ps.admitted < maxPersistParts {
		ps.waiting.Pop()
		ps.admit(next)
		go func() { ps.start(next).Wake() }() // Starting takes ps.mu.
	}
}

// close fails the parts whose outcomes were promised. The requesters fail the others.
func (ps *persists) close(cause error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.parts {
		if p.promised {
			ps.finish(p, cause)
		}
	}
}
