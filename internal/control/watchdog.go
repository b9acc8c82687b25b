package control

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/control/key"
	"github.com/yonder-rdma/yonder/internal/engine"
	"github.com/yonder-rdma/yonder/internal/errs"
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
	// crowdedSocket is so many unread bytes that the peer may be unable to send more.
	crowdedSocket = 16 << 10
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
	unread   int         // bytes in the control connection's socket, when it was last asked
	polled   bool        // the peer wants a heartbeat at the next tick
	told     []wire.Lane // in the last heartbeat
	quiet    int         // ticks since
	lanes    []laneWatch
}

type laneWatch struct {
	reported wire.Lane // by the peer
	steps    uint64    // at the last tick
	received uint64    // at the last tick
	blocked  int       // heartbeats since the last tick that say so
	stalled  int       // ticks
	// In that many of them both ends have run, and found the lane blocked. An end that has not run says nothing about the network.
	confirmed int
}

func (w *watchdog) start(s *Session) {
	mine := s.endpoint.Timeout
	theirs := time.Duration(min(max(s.hello.TimeoutMillis, 0), mine.Milliseconds())) * time.Millisecond
	w.mu.Lock()
	defer w.mu.Unlock()
	w.interval = max(theirs/ticksPerTimeout, time.Millisecond)
	w.limit = int(mine / ticksPerTimeout * fatalTicks / w.interval)
	s.line.keepalive.Start(tokenSecret(s, s.dialled), w.interval)
	w.timer = time.AfterFunc(w.untilTick(), func() { w.tick(s) })
}

// listen must come before this end's hello, after which the peer may send keep-alive tokens.
func (w *watchdog) listen(s *Session) { s.line.keepalive.Expect(tokenSecret(s, !s.dialled), w.hear) }

func tokenSecret(s *Session, ofDialler bool) []byte {
	if ofDialler {
		return key.Secret(s.line.conn, "keep-alive dialler")
	}
	return key.Secret(s.line.conn, "keep-alive listener")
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

func (w *watchdog) heartbeat(s *Session, h *wire.Heartbeat) {
	if p := s.path.Load(); p != nil && h.Poll {
		p.engine.Poll()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.polled = w.polled || h.Poll
	for i := range min(len(h.Lanes), len(w.lanes)) {
		l := &w.lanes[i]
		l.reported = h.Lanes[i]
		if l.reported.Blocked {
			l.blocked++
		}
	}
}

func (w *watchdog) tick(s *Session) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return
	}
	w.timer.Reset(w.untilTick())
	s.line.keepalive.Refill()
	lost := func(what string) {
		s.end(errs.Errorf(errs.ErrPeerLost, "peer lost: %s within the PeerTimeout of %v", what, s.endpoint.Timeout))
	}
	w.silent++
	if w.heard.Swap(false) || w.arrived(s.line) {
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
			l := &w.lanes[i]
			l.observe(p.engine.Waiting(i))
			beat.Poll = beat.Poll || l.stalled > 0
			if l.stalled >= w.limit && l.confirmed >= w.limit/2 {
				lost("it lives, but a data connection to it has carried nothing")
			}
		}
	}
	w.quiet++
	if w.quiet >= quietTicks || beat.Poll || w.polled || !slices.Equal(beat.Lanes, w.told) {
		w.quiet, w.told, w.polled = 0, beat.Lanes, false
		s.line.note(wire.Note{Heartbeat: beat})
	}
}

// arrived asks the kernel whether the peer has sent more, which the reader of a busy process may not get to for a long time.
// Forged bytes gain nothing by it: they end the session once they are read.
func (w *watchdog) arrived(l *line) bool {
	before := w.unread
	w.unread = l.unread()
	return w.unread > before || w.unread >= crowdedSocket
}

// observe counts a tick against the lane, unless it is alive. It is alive if
// replies arrive, or if none is missing and the peer works on its requests.
func (l *laneWatch) observe(wait engine.Wait) {
	working := l.reported.Steps != l.steps && l.reported.Replied <= wait.Replied
	l.stalled++
	if wait.Blocked {
		l.confirmed += min(l.blocked, 2) // The ends' ticks may cross, but a backlog of old heartbeats proves nothing.
	}
	if !wait.Awaited || wait.Replied != l.received || wait.Trickling || working {
		l.stalled, l.confirmed = 0, 0
	}
	l.steps, l.received = l.reported.Steps, wait.Replied
	l.blocked = 0
}
