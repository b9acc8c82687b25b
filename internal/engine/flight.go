package engine

import (
	"math/bits"
	"time"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// What a lane has in flight can be neither cancelled nor overtaken. So it is kept to
// what the link carries in two round trips and a slack, which fills the link and no more.
const (
	minFlight = 32 << 10
	// maxFlight fills 200 Gb/s at a round trip of 1 ms.
	maxFlight = 32 << 20
	// slack covers the moments in which either end does not get to run.
	slack = 10 * time.Millisecond
	// firstBurst is what a new lane may have in flight. An idle lane starts again from it, since
	// the link may have changed, and grows by what is delivered. Stripes share it.
	firstBurst = 2 << 20
	// shortPause is a gap between bursts after which a lane still starts at its full rate.
	shortPause = time.Millisecond
	// minSample is the least that shows a link to be slow.
	minSample = minFlight / 2
	// A route that has become longer looks like a link that is full. So after each period in which answers
	// were late, a lane drains and measures its round trip anew, with pings that travel alone.
	// The periods of all lanes fall together, or one would measure the queue of another.
	period     = 4 * time.Second
	probePings = 2
)

// A flight measures a lane's rate and round trip, and limits the bytes that it has in flight.
type flight struct {
	bytes, limit int
	timed        int   // frames
	burst        int   // the lane's share of firstBurst
	first        int   // what it may start with, after it was idle
	delivered    int64 // bytes, ever
	idleAt       int64 // delivered, when the lane was last idle
	resting      bool
	restedFrom   time.Duration

	rate      float64       // bytes a second
	saturated bool          // the link has been the limit, so the rate is more than a lower bound
	roundTrip time.Duration // the shortest, or 0

	late   bool  // an answer has been, in this period
	period int64 // its number
	probes int   // pings that have yet to be answered, while it measures
}

// A stamp records the state of a flight when a frame joined it.
type stamp struct {
	timed     bool
	probe     bool
	at        time.Duration
	delivered int64
}

// share tells the flight how many lanes carry its kind of work, and the round trip of another lane, or 0.
func (f *flight) share(lanes int, roundTrip time.Duration) {
	f.burst = firstBurst / lanes
	f.first = f.burst
	if f.roundTrip == 0 {
		f.roundTrip = roundTrip
	}
	f.adjust()
}

func (f *flight) full() bool { return f.bytes >= f.limit || f.probes > 0 && f.timed > 0 }

// piece returns how much of an operation of that size goes in one frame:
// all of it if that fits, or else a power of two that fits twice.
func (f *flight) piece(size int) int {
	if size <= min(f.limit, wire.MaxPayload) {
		return size
	}
	return min(1<<(bits.Len(uint(f.limit))-2), wire.MaxPayload)
}

// stamp begins the timing of a frame.
func (f *flight) stamp(now time.Duration, probe bool) stamp {
	f.timed++
	return stamp{timed: true, probe: probe, at: now, delivered: f.delivered}
}

// answered takes a frame of n bytes out of the flight.
func (f *flight) answered(n int, s stamp) {
	f.bytes -= n
	f.delivered += int64(n)
	if s.timed {
		f.timed--
	}
}

// learn takes a sample from the last of the timed frames that have just been answered.
func (f *flight) learn(s stamp, now time.Duration) {
	took := max(now-s.at, time.Microsecond)
	if f.roundTrip == 0 || took < f.roundTrip || s.probe && f.probes == probePings {
		f.roundTrip = took
	}
	if s.probe {
		f.probes--
	}
	if number := int64(now / period); number != f.period {
		if f.late && number == f.period+1 {
			f.probes = probePings
		}
		f.period, f.late = number, false
	}
	// A quick answer shows only that the link carries at least this much. A late one has waited for the link.
	delivered := f.delivered - s.delivered
	rate := float64(delivered) / took.Seconds()
	f.rate = max(f.rate, rate)
	if took > 2*f.roundTrip+slack && delivered >= minSample {
		f.rate, f.saturated, f.late = rate, true, true
	}
	f.adjust()
}

// idle notes that the lane has no more work.
func (f *flight) idle(now time.Duration) {
	f.resting, f.restedFrom, f.idleAt, f.probes = true, now, f.delivered, 0
}

// resume notes that it has work. After a pause it starts small, unless its round trip would make that costly.
func (f *flight) resume(now time.Duration) {
	if !f.resting {
		return
	}
	f.resting, f.first = false, f.burst
	if now-f.restedFrom < shortPause || 2*f.roundTrip > slack {
		f.first = max(f.burst, int(min(f.carried(2*f.roundTrip), maxFlight)))
	}
	f.adjust()
}

// carried returns the bytes that the link carries in d.
func (f *flight) carried(d time.Duration) float64 { return f.rate * d.Seconds() }

func (f *flight) adjust() {
	wanted := minFlight + f.carried(2*f.roundTrip+slack)
	earned := float64(int64(f.first) + f.delivered - f.idleAt)
	f.limit = int(min(wanted, earned, maxFlight))
	if !f.saturated {
		f.limit = max(f.limit, minFlight+f.burst)
	}
}
