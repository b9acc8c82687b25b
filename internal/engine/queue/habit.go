package queue

import (
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
)

// The posts of a short burst are started one by one, each for a system call.
// The longer the poster was away, the more of those it can afford.
const (
	minShort, maxShort = 8, 256
	awayForEach        = 100 * time.Microsecond
)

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
	short   Op // how many of its posts are started one by one
	waited  bool
	due     Op   // the post that starts the work
	walks   bool // changed under the queue's lock
}

// begin notes that op begins a batch.
func (h *habit) begin(op Op) {
	now := progress.Now()
	if h.first == 0 || h.waited || now-h.begunAt > lingering {
		walks, length := !h.waited, op-h.first
		short := Op(min(max((now-h.begunAt)/awayForEach, minShort), maxShort))
		if h.first == 0 {
			walks, length, short = h.usual.Load(), 1, minShort
		} else {
			h.share(walks)
		}
		h.first, h.walks, h.short, h.waited, h.due = op, walks, 0, false, 0
		if walks && length <= short {
			h.short, h.due = short, op
		} else if walks {
			h.due = op + length - 1
		}
	}
	h.begunAt = now
}

// started notes that the post which was due has started the work.
func (h *habit) started() {
	if h.due+1-h.first < h.short {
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
