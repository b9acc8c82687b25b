package engine

import (
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// This file is the owner's side of a Persist, and persist.go is the requester's.
//
// Replies keep their order. A reply that waited for a disk would therefore hold up its lane, and no later Persist
// could share its flush. So when another request arrives during a flush, the owner replies wire.Flushing.
// That promises the outcome, which it later sends in a wire.Persisted request of its own.

// maxPromised limits the outcomes that an owner owes to one peer.
const maxPromised = 1 << 14

// beginFlush serves a Persist, whose payload is the length and an id. It replies now only if the outcome is already known.
func (r *responder) beginFlush(f wire.Frame, off uint64, payload []uint64) {
	reg, status := r.findRegion(f)
	if status == wire.OK && r.engine.promised.Load() >= maxPromised {
		status = wire.TooManyFlushes
	}
	if status != wire.OK {
		r.queueOutcome(wire.OutcomeOf(status))
		return
	}
	r.flushes++
	number := r.flushes
	length, id := payload[0], payload[1]
	outcome, later := reg.Persist(int64(off), int64(length), r.flushAfterStep, func(outcome wire.Outcome) {
		if !r.replyToFlush(number, outcome) {
			r.engine.sendOutcome(id, outcome)
		}
	})
	if !later {
		r.queueOutcome(outcome)
		return
	}
	r.flushing.Store(true)
	r.woke = !r.blocking
}

// flushAfterStep leaves a flush that is expected to be quick to the worker. The replies so far leave with its outcome.
func (r *responder) flushAfterStep(flush func()) {
	r.task.RunBlocking(flush)
	r.blocking = true
}

func (r *responder) queueOutcome(outcome wire.Outcome) {
	r.out = append(r.out, outcome[:wire.TrailerSize(1)]...)
}

// promiseFlush replies wire.Flushing to the latest Persist, so that the request behind it can go on.
func (r *responder) promiseFlush() {
	r.flushing.Store(false)
	r.engine.promised.Add(1)
	r.queueOutcome(wire.OutcomeOf(wire.Flushing))
}

// replyToFlush replies with the outcome of a flush that has just ended. It reports false if the outcome has been promised instead.
func (r *responder) replyToFlush(number uint64, outcome wire.Outcome) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.flushing.Load() || r.flushes != number {
		return false
	}
	r.flushing.Store(false)
	r.queueOutcome(outcome)
	r.sendReplies()
	r.task.Wake() // A worker sends what is left, and polls for the next request.
	return true
}

// sendOutcome sends the peer an outcome that was promised.
func (e *Engine) sendOutcome(id uint64, outcome wire.Outcome) {
	alone := e.promised.Load() == 1
	b := &transport.Batch{Kind: wire.Persisted, Size: len(outcome), Offs: []uint64{id}, Data: outcome[:]}
	b.Finished = func() { e.promised.Add(-1) }
	if task := e.requester(transport.SmallLane).post(b); task != nil {
		if alone { // Several outcomes are better sent together, by a worker.
			task.StepOnce()
		}
		task.Wake()
	}
}
