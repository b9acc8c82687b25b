package verbs

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
)

const (
	// pollBatch is how many completions one call takes.
	pollBatch = 64
	// A receive's id is its slot with this bit. A send's is its pipe's id, which is below it, and its piece.
	receiveBit = 1 << 63
	// unarmedFor is how long the device asks for no interrupt after others have polled it.
	unarmedFor = 250 * time.Microsecond
)

// A poller takes a device's completions, for whoever waits for one. When nobody
// does, the device's own task sleeps until there is one.
type poller struct {
	task     *progress.Task
	attended atomic.Bool // others have polled, and have not gone to sleep since
	armed    atomic.Bool

	polling     sync.Mutex
	stopped     bool
	due         bool // the task has been woken, or has left completions
	timer       *time.Timer
	taken       uint32 // events
	event       [2]uintptr
	completions [pollBatch]ibv.Completion
	touched     []*peer
	receiver
}

func (d *device) startPolling() {
	d.task, d.due = d.node.Workers.NewTask(d, false), true
	d.task.Wake()
}

func (d *device) stopPolling() {
	d.polling.Lock()
	defer d.polling.Unlock()
	d.stopped = true
	if d.channel != nil {
		d.task.Unwatch(int(d.channel.FD))
	}
	if d.timer != nil {
		d.timer.Stop()
	}
}

// poll takes some completions, unless another goroutine is doing so.
func (d *device) poll() {
	if !d.attended.Load() {
		d.attended.Store(true)
	}
	if d.polling.TryLock() {
		d.takeCompletions()
		d.polling.Unlock()
	}
}

// watch says that the caller has stopped polling, and still waits.
func (d *device) watch() {
	d.attended.Store(false)
	if !d.armed.Load() {
		d.task.Wake()
	}
}

// drain returns once the completions that there are now have been acted on.
func (d *device) drain() {
	d.polling.Lock()
	defer d.polling.Unlock()
	for range usualBuffers / 512 / pollBatch {
		if !d.takeCompletions() {
			return
		}
	}
}

// await polls until over reports true or ctx ends. It is for rare waits, which cannot count on a worker.
func await(ctx context.Context, poll func(), over func() bool) bool {
	for began := progress.Now(); !over(); {
		if ctx.Err() != nil {
			return false
		}
		if waited := progress.Now() - began; waited > 50*time.Microsecond {
			time.Sleep(min(waited/4, time.Millisecond))
		}
		poll()
	}
	return true
}

// Step takes the completions that woke the task, and asks for an interrupt at the
// next. While others poll, that would only cost them time.
func (d *device) Step(int) progress.Status {
	d.polling.Lock()
	defer d.polling.Unlock()
	if d.stopped {
		return progress.Idle
	}
	if !d.due {
		return progress.Waiting
	}
	if d.armed.Load() && d.channel.TakeEvent(&d.event) {
		d.armed.Store(false)
		d.taken++
	}
	if !d.armed.Load() && !d.attended.Swap(false) {
		if err := d.cq.Arm(); err != nil {
			d.fail(err.Error())
		}
		d.armed.Store(true)
	}
	d.due = d.takeCompletions() // What came before the arming gives no event.
	return progress.Moved | progress.Woke
}

// Sleep waits for the interrupt, or for the time to ask for one.
func (d *device) Sleep() {
	d.polling.Lock()
	defer d.polling.Unlock()
	d.due = true
	switch {
	case d.stopped || d.broken.Load() != nil:
	case d.armed.Load():
		if err := d.task.Watch(int(d.channel.FD), true, false); err != nil {
			d.fail(err.Error())
		}
	case d.timer == nil:
		d.timer = time.AfterFunc(d.node.Workers.Punctual(unarmedFor), d.task.Wake)
	default:
		d.timer.Reset(d.node.Workers.Punctual(unarmedFor))
	}
}

// takeCompletions acts on one batch, and reports whether there may be more. The caller holds polling.
func (d *device) takeCompletions() bool {
	if d.stopped {
		return false
	}
	completions, err := d.cq.Poll(d.completions[:])
	for i := range completions {
		if c := &completions[i]; c.ID&receiveBit != 0 {
			d.receive(c)
		} else if s := d.pipe(uint32(c.ID >> 32)); s != nil {
			s.peer.mu.Lock()
			s.complete(uint32(c.ID), c.Status)
			s.peer.mu.Unlock()
			d.touch(s.peer)
		}
	}
	if d.spent != nil {
		if err = d.restock(); err == nil && len(completions) < pollBatch {
			d.sweep()
			err = d.restock()
		}
	}
	if err != nil {
		d.fail(err.Error())
	}
	for _, p := range d.touched {
		p.mu.Lock()
		for _, a := range d.arrivals {
			if a.inlet.peer == p {
				p.arrived(a)
			}
		}
		p.pump()
		p.mu.Unlock()
	}
	clear(d.touched)
	clear(d.arrivals)
	d.touched, d.arrivals = d.touched[:0], d.arrivals[:0]
	return len(completions) == pollBatch
}

func (d *device) touch(p *peer) {
	if !slices.Contains(d.touched, p) {
		d.touched = append(d.touched, p)
	}
}

func (d *device) pipe(id uint32) *pipe {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.pipes[id]
}

func (d *device) inlet(qp uint32) *inlet {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.inlets[qp]
}
