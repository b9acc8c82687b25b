package engine

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// maxFlushing limits the flushes that an owner has promised to one peer.
const maxFlushing = 1 << 14

// persists are an engine's unfinished ones, in both directions.
//
// Replies keep their order, so one that waited for a disk would hold up its lane, and
// no other Persist could share its flush. So once another request comes, the owner
// replies that it is flushing, and later sends the outcome as a request of its own.
type persists struct {
	mu    sync.Mutex
	last  uint64
	parts map[uint64]*persistPart
	limit persistLimit
	start func(*transport.Batch) // one that has waited

	owed atomic.Int32 // outcomes that the peer has yet to take
}

// A persist has a part on each lane that it has to follow.
type persist struct {
	whole *transport.Batch
	open  int
}

type persistPart struct {
	transport.Batch
	*persist
	words          [3]uint64 // the offset, the length and the id
	promised, told bool      // in either order, since they come on different streams
	outcome        error
}

func (ps *persists) post(b *transport.Batch, lanes []lane) (first *progress.Task) {
	on := persistLanes(b)
	whole := &persist{b, bits.OnesCount32(on)}
	flow, region, off, n := b.Flow, b.Region, b.Offs[0], wire.Words(b.Data)[0]
	for ; on != 0; on &= on - 1 {
		p := &persistPart{persist: whole}
		p.Flow = flow
		ps.mu.Lock()
		if ps.parts == nil {
			ps.parts = map[uint64]*persistPart{}
		}
		ps.last++
		ps.parts[ps.last], p.words = p, [3]uint64{off, n, ps.last}
		ps.mu.Unlock()
		p.Kind, p.Size, p.Region, p.Offs, p.Data = wire.Persist, wire.PersistSize, region, p.words[:1], wire.Bytes(p.words[1:])
		p.Lane, p.Finished = bits.TrailingZeros32(on), func() { ps.replied(p) }
		if task := lanes[p.Lane].requester.post(&p.Batch); first == nil {
			first = task
		} else if task != nil {
			task.Wake()
		}
	}
	return first
}

func (ps *persists) replied(p *persistPart) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p.promised = p.Err == wire.ErrFlushing
	if !p.promised {
		ps.finish(p, p.Err)
	} else if p.told {
		ps.finish(p, p.outcome)
	}
}

// hear takes an outcome from the owner.
func (ps *persists) hear(id uint64, t wire.Trailer) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.parts[id]
	if p == nil {
		return
	}
	p.told = true
	if !t.OK() {
		p.outcome = t.Err()
	}
	if p.promised {
		ps.finish(p, p.outcome)
	}
}

func (ps *persists) finish(p *persistPart, err error) {
	delete(ps.parts, p.words[2])
	if err != nil {
		p.whole.Fail(0, err)
	}
	p.open--
	if p.open == 0 {
		p.whole.Finished()
	}
	if next := ps.limit.leave(); next != nil {
		go ps.start(next) // It takes the lock that the caller holds.
	}
}

// close fails those that were promised. The requesters fail the rest.
func (ps *persists) close(cause error) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.parts {
		if p.promised {
			ps.finish(p, cause)
		}
	}
}

// persist begins a flush for the peer. It replies only if the outcome is known at once.
func (r *responder) persist(f wire.Frame, off uint64, words []uint64) {
	reg, status := r.find(f)
	owed := &r.engine.persists.owed
	if status == wire.OK && owed.Load() >= maxFlushing {
		status = wire.TooManyFlushes
	}
	if status != wire.OK {
		r.replyWith(wire.OutcomeOf(status))
		return
	}
	r.flushes++
	number, id := r.flushes, words[1]
	outcome, later := reg.Persist(int64(off), int64(words[0]), r.soon, func(outcome wire.Outcome) {
		if !r.answer(number, outcome) {
			r.engine.tell(id, outcome)
		}
	})
	if !later {
		r.replyWith(outcome)
		return
	}
	r.flushing.Store(true)
	r.woke = !r.detouring
}

// soon leaves a quick flush to the worker, and the replies so far to go out with its outcome.
func (r *responder) soon(flush func()) {
	r.task.Detour(flush)
	r.detouring = true
}

func (r *responder) replyWith(outcome wire.Outcome) {
	r.out = append(r.out, outcome[:wire.TrailerSize(1)]...)
}

// promise ends the wait for the latest flush, since another request has come.
func (r *responder) promise() {
	r.flushing.Store(false)
	r.engine.persists.owed.Add(1)
	r.replyWith(wire.OutcomeOf(wire.Flushing))
}

// answer replies to a flush, unless that has been promised. It is called by the flusher.
func (r *responder) answer(number uint64, outcome wire.Outcome) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.flushing.Load() || r.flushes != number {
		return false
	}
	r.flushing.Store(false)
	r.replyWith(outcome)
	r.flush()
	r.task.Wake() // to send what is left, and to be polling for the next request
	return true
}

// tell sends the peer the outcome of a flush.
func (e *Engine) tell(id uint64, outcome wire.Outcome) {
	alone := e.persists.owed.Load() == 1
	b := &transport.Batch{Kind: wire.Persisted, Size: len(outcome), Offs: []uint64{id}, Data: outcome[:]}
	b.Finished = func() { e.persists.owed.Add(-1) }
	if task := e.small().post(b); task != nil {
		if alone { // Several are better sent together, by a worker.
			task.Nudge()
		}
		task.Wake()
	}
}
