package fabric

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

// The hub's own polls come further and further apart, up to a limit.
const (
	firstPause    = 50 * time.Microsecond
	attendedPause = 250 * time.Microsecond
	busyPause     = time.Millisecond
	idlePause     = 100 * time.Millisecond
)

// A poll of sockets that takes fruitfulPoll has moved bytes, which only a completion would otherwise tell.
const fruitfulPoll = 10 * time.Microsecond

// A poller makes a provider's progress, for whoever waits for it. When nobody does, the
// hub's own task polls now and then: most providers have nothing to sleep on. See bell.go.
type poller struct {
	task     *progress.Task
	attended atomic.Bool // others have polled, and have not gone to sleep since
	polling  sync.Mutex  // taken before the hub's lock, and held while segments are delivered

	completions [64]ofi.Completion
	hot         []*end  // that have work
	due         []*peer // that have something to pump
	awake       []*peer // that do not know the hub to be dozing
	stirred     bool    // since its own last poll
	pause       time.Duration
	timer       *time.Timer
}

func (h *hub) startPolling() {
	h.task, h.pause = h.node.Workers.NewTask(h, false), idlePause
	h.timer = time.AfterFunc(h.pause, h.task.Wake)
}

func (h *hub) stopPolling() {
	if h.timer != nil {
		h.timer.Stop()
	}
}

// poll makes progress, unless another goroutine is doing so.
func (h *hub) poll() {
	if !h.attended.Load() {
		h.attended.Store(true)
	}
	if h.wanted.Load() == 0 && h.polling.TryLock() {
		h.turn()
		h.polling.Unlock()
	}
}

// watch says that the caller has stopped polling, and still waits.
func (h *hub) watch() {
	h.attended.Store(false)
	h.task.Wake()
}

// stir says that the provider has new work.
func (h *hub) stir() {
	h.stirred = true
	if h.pause > busyPause && !h.closed {
		h.pause = attendedPause
		h.timer.Reset(h.pause)
	}
}

// turn polls each endpoint that may have something, and reports whether any had. The caller holds polling.
func (h *hub) turn() bool {
	h.mu.Lock()
	if h.closed {
		h.unlock()
		return false
	}
	for _, a := range h.port.arrivals {
		h.port.relisten(a.op)
	}
	clear(h.port.arrivals)
	h.port.arrivals = h.port.arrivals[:0]
	// A failure here is of an injected message, and does not say to whom. That session will find that it has stalled.
	taken, _ := h.port.reap(h.completions[:])
	if len(h.hot)+len(h.due) > 0 {
		taken += h.reapPipes()
		h.pumpPeers()
	}
	if taken > 0 {
		h.stir()
	}
	arrivals := h.port.arrivals
	h.unlock()
	for _, a := range arrivals {
		a.from.deliverSegment(a.segment)
	}
	return taken > 0
}

func (h *hub) reapPipes() (taken int) {
	h.hot = slices.DeleteFunc(h.hot, func(e *end) bool {
		e.hot = !e.stopped && (len(e.transfers) > 0 || e.pipe.trying)
		return !e.hot
	})
	for _, e := range h.hot {
		var began time.Duration
		if h.sockets {
			began = progress.Now()
		}
		n, err := e.reap(h.completions[:])
		taken += n
		if err != nil {
			e.fail(err)
		}
		if h.sockets && progress.Now()-began > fruitfulPoll {
			e.pipe.peer.moved |= progress.Moved | progress.Streaming
			h.stir()
		}
	}
	return taken
}

// pumpPeers pumps those that are due. The ones that the provider has no room for are due again.
func (h *hub) pumpPeers() {
	due := len(h.due)
	for _, p := range h.due[:due] {
		p.isDue = false
		p.pump()
	}
	h.due = slices.Delete(h.due, 0, due)
}

// Step polls, unless others do.
func (h *hub) Step(int) progress.Status {
	if h.attended.Load() {
		return progress.Waiting
	}
	h.polling.Lock()
	defer h.polling.Unlock()
	if h.turn() {
		return progress.Moved | progress.Woke
	}
	return progress.Waiting
}

// Sleep sets the time of the next step.
func (h *hub) Sleep() {
	h.lock()
	defer h.unlock()
	if h.closed {
		return
	}
	for _, e := range h.hot {
		e.checkProgress()
	}
	if h.attended.Swap(false) {
		h.pause = min(max(2*h.pause, attendedPause), busyPause)
	} else if busy := h.doze() || len(h.hot)+len(h.due) > 0; h.stirred {
		h.pause, h.stirred = firstPause, false
	} else if h.pause = min(2*h.pause, idlePause); busy {
		h.pause = min(h.pause, busyPause)
	}
	if h.pause < busyPause {
		h.timer.Reset(h.node.Workers.Punctual(h.pause))
	} else {
		h.timer.Reset(h.pause)
	}
}
