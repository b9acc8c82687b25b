package engine

import (
	"context"
	"encoding/binary"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// An express is a requester's room for a lone small operation. On loopback the
// bookkeeping of a batch is a tenth of the round trip, so it is left until the
// operation turns out to need it.
type express struct {
	bytes     [wire.MinRequest + transport.MaxPacked]byte // the request, and then the reply
	buf       [1][]byte
	sent, got int
}

// Try performs op if the small lane is idle and the reply comes while it polls.
func (e *Engine) Try(ctx context.Context, op transport.Single) (attempt transport.Attempt, old uint64, err error) {
	r := e.small()
	if r.task.Full() {
		return transport.Crowded, 0, nil
	}
	if !e.polled || r.task.Entered() || !r.mu.TryLock() {
		return transport.Declined, 0, nil
	}
	if r.stopped || r.posted.Load() || r.frames.Len() > 0 || r.waiting.Len() > 0 {
		r.mu.Unlock()
		return transport.Declined, 0, nil
	}
	x, size := &r.express, op.Size()
	request := wire.Frame{Kind: op.Kind, Count: 1, Size: size, Region: op.Region}.Append(x.bytes[:0])
	request = op.AppendPayload(binary.LittleEndian.AppendUint64(request, op.Off))
	x.buf[0], x.got = request, 0
	if x.sent, err = r.stream.Write(x.buf[:]); x.sent < len(request) {
		return r.stall(err, transport.Begun), 0, nil
	}

	returns := op.Kind.Returns(size)
	reply, spin := x.bytes[:returns+wire.TrailerSize(1)], r.task.Spin(false)
	for polls := 1; x.got < len(reply); polls++ {
		x.buf[0] = reply[x.got:]
		n, err := r.stream.Read(x.buf[:])
		x.got += n
		switch {
		case err != nil && err != transport.ErrIncomplete:
			return r.stall(err, transport.Begun), 0, nil
		case n > 0 || polls%spin.PollsPerStep() != 0:
		case !spin.Again():
			return transport.Overdue, 0, nil
		case r.posted.Load() || ctx.Err() != nil || spin.Greedy():
			return transport.Begun, 0, nil
		}
	}
	if t := wire.Trailer(reply[returns:]); !t.OK() {
		err = t.Err()
	} else {
		old = op.Deliver(reply)
	}
	atomic.AddUint64(&r.replies, uint64(len(reply)))
	spin.Moved(progress.Moved)
	r.mu.Unlock()
	return transport.Done, old, err
}

// Task returns the small lane's task.
func (e *Engine) Task() *progress.Task { return e.small().task }

func (e *Engine) small() *requester { return (*e.lanes.Load())[transport.SmallLane].requester }

func (r *requester) stall(err error, attempt transport.Attempt) transport.Attempt {
	if err != nil {
		r.fail(err)
	}
	return attempt
}

// Adopt takes the operation that Try has begun as a batch, and ends Try's hold on the lane.
func (e *Engine) Adopt(b *transport.Batch) *progress.Task {
	r := e.small()
	defer r.mu.Unlock()
	x := &r.express
	b.Lane = transport.SmallLane
	f, _ := newFrame(b, wire.MaxPayload, false)
	r.frames.Push(f)
	r.flight.bytes += f.payload
	r.unsent += len(f.head) - x.sent
	f.request.consume(x.sent)
	if f.request.done() {
		r.written++
	}
	f.reply.consume(copy(f.tail, x.bytes[:x.got]))
	atomic.AddUint64(&r.replies, uint64(x.got))
	r.awaiting.Store(true)
	return r.task
}
