package engine

import (
	"math/bits"
	"time"

	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	minWindow = 32 << 10
	// maxWindow fills 200 Gb/s at a round trip of 1 ms.
	maxWindow = 32 << 20
	// initialWindow is what a new lane may have in flight; stripes share it. A lane that was idle
	// starts from it again, because the link may have changed, and its window grows by what is delivered.
	initialWindow = 2 << 20
	// slack covers the moments in which one end does not get to run.
	slack = 10 * time.Millisecond
	// shortPause is the longest gap between bursts after which a lane still starts at its full rate.
	shortPause = time.Millisecond
	// minSample is the fewest delivered bytes from which a link can be judged slow.
	minSample = minWindow / 2
	// A route that has become longer looks just like a link that is full. So after each probePeriod with late replies,
	// a lane drains and measures its round trip again, with probePings pings that travel alone.
	// All lanes' periods coincide, since otherwise one lane would measure the queue of another.
	probePeriod = 4 * time.Second
	probePings  = 2
)

// A window limits the bytes that a lane has in flight, because those can be neither cancelled nor overtaken.
// It measures the lane's rate and round trip, and allows what the link carries in two round trips plus slack.
// That fills the link, and no more.
type window struct {
	inFlight, limit int
	timed           int   // frames in flight that are being timed
	delivered       int64 // total bytes answered

	initial   int // the lane's share of initialWindow
	start     int // the limit with which the current burst began
	suspended bool
	idleSince time.Duration
	idleMark  int64 // delivered, when the lane last went idle

	rate      float64       // bytes a second
	saturated bool          // the link has been the bottleneck, so rate is more than a lower bound
	roundTrip time.Duration // the shortest seen, or 0

	period int64 // the number of the current probePeriod
	late   bool  // a reply has been late in that period
	probes int   // pings still to be answered, while the lane measures its round trip
}

// A timing records the state of a window when a frame was encoded.
type timing struct {
	valid     bool
	probe     bool
	at        time.Duration
	delivered int64
}

// share tells the window how many lanes carry its kind of work, and the round trip of another lane, or 0.
func (w *window) share(lanes int, roundTrip time.Duration) {
	w.initial = initialWindow / lanes
	w.start = w.initial
	if w.roundTrip == 0 {
		w.roundTrip = roundTrip
	}
	w.setLimit()
}

func (w *window) full() bool { return w.inFlight >= w.limit || w.probes > 0 && w.timed > 0 }

// needsProbe reports whether the lane has drained for a measurement, so that the next frame should be a ping.
func (w *window) needsProbe() bool { return w.probes > 0 && w.timed == 0 }

// pieceSize returns how much of an operation of that size goes in one frame:
// all of it if that fits in the window, or else a power of two that fits twice.
func (w *window) pieceSize(size int) int {
	if size <= min(w.limit, wire.MaxPayload) {
		return size
	}
	return min(1<<(bits.Len(uint(w.limit))-2), wire.MaxPayload)
}

func (w *window) startTiming(now time.Duration, probe bool) timing {
	w.timed++
	return timing{valid: true, probe: probe, at: now, delivered: w.delivered}
}

// answered takes a frame with n bytes of payload out of the window.
func (w *window) answered(n int, t timing) {
	w.inFlight -= n
	w.delivered += int64(n)
	if t.valid {
		w.timed--
	}
}

// measure updates the estimates from the timing of a frame that has just been answered.
func (w *window) measure(t timing, now time.Duration) {
	took := max(now-t.at, time.Microsecond)
	if w.roundTrip == 0 || took < w.roundTrip || t.probe && w.probes == probePings {
		w.roundTrip = took
	}
	if t.probe {
		w.probes--
	}
	if period := int64(now / probePeriod); period != w.period {
		if w.late && period == w.period+1 {
			w.probes = probePings
		}
		w.period = period
		w.late = false
	}
	// A prompt reply shows only that the link carries at least this much. A late one has waited for the link, and shows its rate.
	delivered := w.delivered - t.delivered
	rate := float64(delivered) / took.Seconds()
	w.rate = max(w.rate, rate)
	if took > 2*w.roundTrip+slack && delivered >= minSample {
		w.rate = rate
		w.saturated = true
		w.late = true
	}
	w.setLimit()
}

// suspend records that the lane has no more work.
func (w *window) suspend(now time.Duration) {
	w.suspended = true
	w.idleSince = now
	w.idleMark = w.delivered
	w.probes = 0
}

// resume records that the lane has work. After a pause it starts small, unless a long round trip would make that costly.
func (w *window) resume(now time.Duration) {
	if !w.suspended {
		return
	}
	w.suspended = false
	w.start = w.initial
	if now-w.idleSince < shortPause || 2*w.roundTrip > slack {
		w.start = max(w.initial, int(min(w.carried(2*w.roundTrip), maxWindow)))
	}
	w.setLimit()
}

// carried returns the bytes that the link carries in d.
func (w *window) carried(d time.Duration) float64 { return w.rate * d.Seconds() }

func (w *window) setLimit() {
	wanted := minWindow + w.carried(2*w.roundTrip+slack)
	earned := float64(int64(w.start) + w.delivered - w.idleMark)
	w.limit = int(min(wanted, earned, maxWindow))
	if !w.saturated {
		w.limit = max(w.limit, minWindow+w.initial)
	}
}
