package verbs

import (
	"slices"
	"time"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/transport/rma"
)

const (
	// A receive's ID is its index with this bit, which no ID of rma's has.
	receiveBit = 1 << 63
	// unarmedFor is how long the device asks for no interrupt after others have polled it.
	unarmedFor = 250 * time.Microsecond
)

// A completionQueue is a device's only one, with the receive queue that completes into it. Its poller guards it.
type completionQueue struct {
	device  *device
	poller  *rma.Poller
	channel *ibv.Channel
	cq      *ibv.CQ

	armed     bool
	justArmed bool   // The queue has been polled only once since, so no event is expected yet.
	events    uint32 // that have been taken
	event     [2]uintptr
	raw       [rma.PollBatch]ibv.Completion
	sends     [rma.PollBatch]rma.Completion

	receiveQueue
}

// A receiveQueue keeps a shared receive queue full.
type receiveQueue struct {
	srq      *ibv.SRQ // nil if the device has none
	memory   *ibv.MR
	receives []receive
	spent    *ibv.RecvWR // a chain to post again

	posts     uint64 // counts the receives that have been posted
	newest    uint64 // the highest sequence of those that have completed
	nextSweep time.Duration
}

type receive struct {
	request   ibv.RecvWR
	sge       ibv.SGE
	buffer    []byte
	sequence  uint64
	overtaken bool // at the last sweep
}

func (q *completionQueue) open(completions, receives, bufferSize int) (err error) {
	d := q.device
	q.poller = d.node.rma.NewPoller(q)
	q.channel, err = d.context.NewChannel()
	if err != nil {
		return err
	}
	if d.attr.Vendor == softIWARP {
		// Its library takes a queue that is mapped at 576 KiB for a failure. This one is the first, and covers that place.
		completions = max(completions, 32<<10)
	}
	q.cq, err = d.context.NewCQ(completions, q.channel)
	if err != nil || receives == 0 {
		return err
	}
	buffers := make([]byte, receives*bufferSize)
	q.memory, err = d.pin(buffers, ibv.LocalWrite)
	if err != nil {
		return err
	}
	q.srq, err = d.pd.NewSRQ(receives)
	if err != nil {
		return err
	}
	q.receives = make([]receive, receives)
	for i := range slices.Backward(q.receives) {
		r := &q.receives[i]
		r.buffer = buffers[i*bufferSize:][:bufferSize]
		r.sge = ibv.SGE{Address: ibv.Address(r.buffer), Length: uint32(bufferSize), Key: q.memory.LocalKey}
		r.request = ibv.RecvWR{ID: receiveBit | uint64(i), SGE: &r.sge, SGEs: 1}
		q.spend(r)
	}
	return q.repost()
}

func (q *completionQueue) close() {
	q.poller.Stop()
	if q.srq != nil {
		q.srq.Close()
	}
	if q.memory != nil {
		q.memory.Close()
	}
	if q.cq != nil {
		q.cq.Close(q.events)
	}
	if q.channel != nil {
		q.poller.Task().Unwatch(int(q.channel.FD))
		q.channel.Close()
	}
}

// Poll delivers the messages that have arrived, and returns the completions of the send queues.
func (q *completionQueue) Poll() ([]rma.Completion, int) {
	raw, err := q.cq.Poll(q.raw[:])
	sends := q.sends[:0]
	for i := range raw {
		c := &raw[i]
		switch {
		case c.ID&receiveBit != 0:
			q.receive(c)
		case c.Status != ibv.Success:
			sends = append(sends, rma.Completion{ID: c.ID, Err: statusError(c.Status)})
		default:
			sends = append(sends, rma.Completion{ID: c.ID})
		}
	}
	if q.spent != nil {
		err = q.repost()
		if err == nil && len(raw) < rma.PollBatch {
			q.sweep()
			err = q.repost()
		}
	}
	if err != nil {
		q.device.fail(err.Error())
	}
	return sends, len(raw)
}

// Arm asks for an interrupt at the next completion, unless others are polling.
func (q *completionQueue) Arm(attended bool) bool {
	if q.armed && !q.justArmed && q.channel.TakeEvent(&q.event) {
		q.armed = false
		q.events++
	}
	q.justArmed = false
	var err error
	switch {
	case q.device.broken.Load() != nil:
	case q.armed:
		err = q.poller.Task().Watch(int(q.channel.FD), true, false)
	case attended:
		q.poller.WakeAfter(q.device.node.Workers.PreciseDelay(unarmedFor))
	default:
		err = q.cq.Arm()
		q.armed, q.justArmed = true, true
		q.poller.Task().Wake() // What came before the arming gives no event.
	}
	if err != nil {
		q.device.fail(err.Error())
	}
	return q.armed
}

func (q *completionQueue) receive(c *ibv.Completion) {
	r := &q.receives[uint32(c.ID)]
	q.newest = max(q.newest, r.sequence)
	q.spend(r)
	if target := q.device.queuePair(c.QP); target != nil && c.Status == ibv.Success {
		target.handshake.Receive(r.buffer[:c.Length])
	}
}

func (q *receiveQueue) spend(r *receive) {
	r.request.Next = q.spent
	q.spent = &r.request
}

func (q *receiveQueue) repost() error {
	first := q.spent
	if first == nil {
		return nil
	}
	q.spent = nil
	for request := first; request != nil; request = request.Next {
		r := &q.receives[uint32(request.ID)]
		q.posts++
		r.sequence = q.posts
		r.overtaken = false
	}
	return q.srq.Post(first)
}

// sweep finds the receives that Soft-RoCE was filling when their queue pair ended, which it never
// completes. It fills them in order, and no message that is still alive takes a whole timeout.
// The completion queue has just been emptied, and the receives that were in it have been posted.
func (q *completionQueue) sweep() {
	if q.device.attr.Vendor != softRoCE || progress.Now() < q.nextSweep {
		return
	}
	q.nextSweep = progress.Now() + 4*q.device.node.StallTimeout()
	for i := range q.receives {
		if r := &q.receives[i]; r.overtaken {
			q.spend(r)
		} else {
			r.overtaken = r.sequence < q.newest
		}
	}
}
