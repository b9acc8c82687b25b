package queue

import (
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/progress"
)

// shortBurst is the longest burst whose posts are started one by one.
const shortBurst = 8

// A habit tells a poster that walks away from one that waits.
//
// Posts gather until a wait, which is fastest if one follows. If the poster
// computes instead, they are left to the timer, and Go runs that up to 20 ms late
// while every processor is busy. So a poster that walked away from its last
// burst has the next one started for it, at the post where the last one ended.
type habit struct {
	usual   *atomic.Bool // whether the node's posters walk away, for a new queue to go by
	begunAt time.Duration
	first   Op // of this burst, or 0 before any
	short   bool
	waited  bool
	due     Op // the post that starts the work
}

// begin notes that op begins a batch.
func (h *habit) begin(op Op) {
	now := progress.Now()
	if h.first == 0 || h.waited || now-h.begunAt > lingering {
		walks, length := !h.waited, op-h.first
		if h.first == 0 {
			walks, length = h.usual.Load(), 1
		} else {
			h.share(walks)
		}
		h.first, h.short, h.waited, h.due = op, length <= shortBurst, false, 0
		if walks && h.short {
			h.due = op
		} else if walks {
			h.due = op + length - 1
		}
	}
	h.begunAt = now
}

// started notes that the post which was due has started the work.
func (h *habit) started() {
	if h.short && h.due+1-h.first < shortBurst {
		h.due++
	}
}

// wait notes that the poster waits, or starts its work by itself.
func (h *habit) wait() {
	if h.first != 0 && !h.waited {
		h.waited = progress.Now()-h.begunAt <= lingering
		h.share(!h.waited)
	}
}

func (h *habit) share(walks bool) {
	if h.usual.Load() != walks {
		h.usual.Store(walks)
	}
}
