package control

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/finding"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A timeout has ten ticks, and silence for eight of them loses the peer, which
// leaves time to tell the callers. Counting ticks and not time means that a
// process which was itself frozen does not blame its peers.
const (
	ticksPerTimeout = 10
	fatalTicks      = 8
	// quietTicks is how far apart the heartbeats are that have no news.
	quietTicks = 3
)

// MinTimeout gives ticks of a millisecond, which are the shortest.
const MinTimeout = ticksPerTimeout * time.Millisecond

// A watchdog sends heartbeats, and ends a session whose peer or whose lanes have gone silent.
type watchdog struct {
	heard atomic.Bool

	mu       sync.Mutex
	timer    *time.Timer
	interval time.Duration
	limit    int // ticks
	silent   int
	told     []wire.Lane // in the last heartbeat
	quiet    int         // ticks since
	lanes    []laneWatch
}

type laneWatch struct {
	reported wire.Lane // by the peer
	steps    uint64    // at the last tick
	received uint64    // at the last tick
	stalled  int
}

func (w *watchdog) start(s *Session) {
	mine := s.endpoint.Timeout
	theirs := time.Duration(min(max(s.hello.TimeoutMillis, 0), mine.Milliseconds())) * time.Millisecond
	w.mu.Lock()
	defer w.mu.Unlock()
	w.interval = max(theirs/ticksPerTimeout, time.Millisecond)
	w.limit = int(mine / ticksPerTimeout * fatalTicks / w.interval)
	w.timer = time.AfterFunc(w.untilTick(), func() { w.tick(s) })
}

// untilTick goes by the wall clock. The ticks of all sessions then fall together, as do the
// heartbeats of hosts whose clocks agree, and waking costs far more than a heartbeat does.
func (w *watchdog) untilTick() time.Duration {
	now := time.Now()
	return now.Add(w.interval).Round(w.interval).Sub(now.Round(0))
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

func (w *watchdog) hear() { w.heard.Store(true) }

func (w *watchdog) heartbeat(h *wire.Heartbeat) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := range min(len(h.Lanes), len(w.lanes)) {
		w.lanes[i].reported = h.Lanes[i]
	}
}

func (w *watchdog) tick(s *Session) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return
	}
	w.timer.Reset(w.untilTick())
	lost := func(what string) {
		s.end(finding.Errorf(finding.ErrPeerLost, "peer lost: %s within the PeerTimeout of %v", what, s.endpoint.Timeout))
	}
	if w.silent++; w.heard.Swap(false) {
		w.silent = 0
	}
	if w.silent >= w.limit {
		lost("it is frozen or cut off, having sent nothing")
	}
	beat := &wire.Heartbeat{}
	if p := s.path.Load(); p != nil {
		s.endpoint.Workers.Resize()
		p.engine.Rest()
		s.report()
		s.window.tick(w.limit)
		beat.Lanes = p.engine.Served()
		w.lanes = append(w.lanes, make([]laneWatch, max(len(beat.Lanes)-len(w.lanes), 0))...)
		for i := range beat.Lanes {
			if w.lanes[i].observe(p.engine.Awaited(i)) >= w.limit && w.silent < w.limit/2 {
				lost("it lives, but a data connection to it has carried nothing")
			}
		}
	}
	if w.quiet++; w.quiet >= quietTicks || !slices.Equal(beat.Lanes, w.told) {
		w.quiet, w.told = 0, beat.Lanes
		s.line.note(wire.Note{Heartbeat: beat})
	}
}

// observe returns for how many ticks the lane has been stalled. A lane is alive
// if replies arrive, or if none is missing and the peer works on its requests.
func (l *laneWatch) observe(awaited bool, received uint64) int {
	working := l.reported.Steps != l.steps && l.reported.Replied <= received
	if l.stalled++; !awaited || received != l.received || working {
		l.stalled = 0
	}
	l.steps, l.received = l.reported.Steps, received
	return l.stalled
}
