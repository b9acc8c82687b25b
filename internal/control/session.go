package control

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/control/key"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/sanitize"
	"github.com/yonder-rdma/yonder/internal/stats"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Session is one connection to a peer, with the path that it has chosen.
type Session struct {
	// Addr is the address that was dialled, or that the peer dialled from.
	Addr string

	endpoint *Endpoint
	dialled  bool
	ctx      context.Context
	end      context.CancelCauseFunc
	ready    chan struct{} // the path has passed its trial
	deaf     chan struct{} // nothing of the peer's is applied any more
	done     chan struct{} // Err is set, and no operation succeeds any more
	released chan struct{} // everything is closed
	err      atomic.Pointer[error]
	stranded atomic.Pointer[error] // why it is about to end, with no path left

	// Set before the peer's notes are read.
	line       *line
	hello      wire.Hello
	clear      bool // TCP may carry the data unencrypted
	owner      *owner
	serial     uint64
	sheet      *stats.Sheet
	receiver   Receiver
	readerDone chan struct{} // closed once read has returned

	sharedKey     atomic.Pointer[key.Key] // that the peer has last been seen to hold
	door          progress.Door
	drains        int         // how many drain notes have come; only read uses it
	leaving       atomic.Bool // the peer shuts down
	reporting     sync.Mutex  // keeps the goodbye behind a report
	heardGoodbye  atomic.Bool
	theirSerial   uint64 // guarded by endpoint.mu
	steps         chan wire.Step
	dataConns     int // how many have been attempted, each with secrets of its own; only run uses it
	path          atomic.Pointer[path]
	widen         chan struct{} // closed when stripes are wanted
	stripesWanted atomic.Bool
	watch         watchdog
	window        window
	lookups       chan struct{} // one for each that is under way

	requests transport.Requests[wire.Answer]

	mu       sync.Mutex
	exported map[*region.Region]struct{}
}

func (e *Endpoint) newSession(addr string, dialled bool) *Session {
	s := &Session{
		Addr: addr, endpoint: e, dialled: dialled,
		ready: make(chan struct{}), deaf: make(chan struct{}), done: make(chan struct{}), released: make(chan struct{}),
		steps: make(chan wire.Step, 4), widen: make(chan struct{}), lookups: make(chan struct{}, maxLookups),
		exported: map[*region.Region]struct{}{},
	}
	s.ctx, s.end = context.WithCancelCause(e.ctx)
	s.window.budget = &Budget{Limit: wire.MessageWindow}
	return s
}

// Node returns the peer's id.
func (s *Session) Node() wire.NodeID { return s.hello.Node }

// Receiver returns the one that Config.Welcome gave for the session.
func (s *Session) Receiver() Receiver { return s.receiver }

// Post and Abandon make the session a transport.Link to the peer's engine, once it has a path.
func (s *Session) Post(b *transport.Batch) *progress.Task { return s.path.Load().engine.Post(b) }

// Abandon takes back what Post was given.
func (s *Session) Abandon(b *transport.Batch, n int) transport.Fate {
	return s.path.Load().engine.Abandon(b, n)
}

// Try, Adopt and Task make the session a transport.Express.
func (s *Session) Try(ctx context.Context, op transport.Single) (transport.Attempt, uint64, error) {
	if s.err.Load() != nil {
		return transport.Declined, 0, nil
	}
	return s.path.Load().engine.Try(ctx, op)
}

// Adopt gives a batch to an operation that Try has left on its way.
func (s *Session) Adopt(b *transport.Batch) *progress.Task { return s.path.Load().engine.Adopt(b) }

// Task returns the one that carries small batches.
func (s *Session) Task() *progress.Task { return s.path.Load().engine.Task() }

// Gate is shut while an uncertain operation could still be applied at the peer.
func (s *Session) Gate() *progress.Gate { return &s.owner.gate }

// Door is shut once either end shuts down.
func (s *Session) Door() *progress.Door { return &s.door }

// Sheet counts this end's operations.
func (s *Session) Sheet() *stats.Sheet { return s.sheet }

// Done is closed when the session has ended.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err says why the session has ended, or is nil.
func (s *Session) Err() error {
	if err := s.err.Load(); err != nil {
		<-s.done // It is a moment away, and whoever has seen the error may look.
		return *err
	}
	return nil
}

// Close ends the session.
func (s *Session) Close() {
	s.end(errPeerClosed)
	<-s.released
}

// A departure is a peer's going that may have overtaken its last replies.
type departure struct{ error }

func (d departure) Unwrap() error { return d.error }

// lose ends the session for a fault of the peer's or of the network's.
func (s *Session) lose(err error) {
	if cause := s.stranded.Load(); cause != nil {
		s.end(*cause)
	}
	if s.leaving.Load() {
		err = errors.New("it has shut down")
	} else if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("it closed the connection, or died")
	}
	s.end(departure{errs.Errorf(errs.ErrPeerLost, "peer lost: %w", err)})
}

// run is the whole life of a session. It dials if c is nil.
func (s *Session) run(c net.Conn, proved func()) {
	log := s.endpoint.Log.With("peer", s.Addr)
	err := s.shakeHands(c)
	proved()
	if err == nil {
		s.readerDone = make(chan struct{})
		go s.read()
		s.watch.start(s)
		s.confirmKey() // The keys may have changed during the handshake.
		err = s.choosePath()
	}
	// A brief visit may be over before this end has heard the last verdict.
	met := err == nil || s.path.Load() != nil
	if met {
		s.arrive(log)
	} else {
		s.endpoint.count(func(c *Census) { c.Rejected++ })
		level := slog.LevelWarn
		if errors.Is(err, errNoPath) && !s.dialled { // The dialler has the whole story, and may only have been probing.
			level = slog.LevelInfo
		}
		log.Log(context.Background(), level, "no session with a peer", "cause", err)
	}
	if err == nil {
		close(s.ready)
		err = s.tend()
	}
	s.end(err)
	s.tearDown(err)
	if s.readerDone != nil {
		<-s.readerDone
	}
	if met {
		s.depart(log, err)
	}
	s.forgetExports()
	close(s.released)
	if s.owner != nil {
		s.endpoint.fenceOff(s.owner)
	}
}

// tend moves or widens the path when that is called for, and returns why the session has ended.
func (s *Session) tend() error {
	if failed := s.path.Load().conn.Failed; failed != nil {
		select {
		case cause := <-failed:
			s.move(cause)
		case <-s.ctx.Done():
		}
	}
	select {
	case <-s.widen:
		s.addStripes()
	case <-s.ctx.Done():
	}
	<-s.ctx.Done()
	return context.Cause(s.ctx)
}

func (s *Session) tearDown(cause error) {
	s.watch.stop()
	p := s.path.Load()
	if p != nil {
		p.engine.Deafen()
		if p.conn.Shortcut != nil {
			p.conn.Shortcut.Deafen()
		}
	}
	close(s.deaf)
	s.window.close()
	if s.owner != nil {
		// What is in flight is about to be uncertain. fenceOff releases the gate.
		s.owner.gate.Hold()
		s.endpoint.leave(s)
	}
	_, departed := cause.(departure)
	if departed && p != nil {
		p.engine.Drain(min(s.endpoint.Timeout/10, 250*time.Millisecond))
	}
	s.err.Store(&cause)
	if p != nil && p.conn.Shortcut != nil {
		p.conn.Shortcut.Close()
	}
	close(s.done)
	if s.sheet != nil {
		s.report()
		s.sheet.Close()
	}
	if s.line != nil {
		reason := "it closed the connection"
		if !errors.Is(cause, errs.ErrClosed) {
			reason = "it ended the session: " + strings.TrimPrefix(cause.Error(), "peer lost: ")
		}
		s.line.note(wire.Note{Goodbye: &reason})
	}
	if p != nil {
		p.engine.Close(cause)
	}
	if s.owner != nil {
		s.owner.gate.Ring()
	}
	if departed && s.readerDone != nil { // Its last report and its goodbye may be on their way.
		select {
		case <-s.readerDone:
		case <-time.After(farewell):
		}
	}
	if s.line != nil {
		s.line.close()
	}
	if p != nil {
		p.conn.Close()
	}
}

// report tells the peer what has been counted since the last time.
func (s *Session) report() {
	s.reporting.Lock()
	defer s.reporting.Unlock()
	if r := s.sheet.Report(); r != nil {
		s.line.note(wire.Note{Report: r})
	}
}

// read acts on the peer's notes. It waits for nothing but the next one.
func (s *Session) read() {
	defer close(s.readerDone)
	for {
		n, err := s.line.next(s.watch.hear)
		switch {
		case err != nil:
			s.lose(err)
			return
		case n.Goodbye != nil:
			s.heardGoodbye.Store(true)
			s.lose(errors.New(sanitize.Text(*n.Goodbye)))
			return
		case n.Report != nil:
			s.sheet.Hear(n.Report)
		case n.ProveKeys:
			s.proveKeys(n.ID)
		case n.Drain:
			s.obeyDrain(n.ID)
		case n.Step != nil:
			select {
			case s.steps <- *n.Step:
			default:
				s.lose(errors.New("it is out of step in the trial of a path"))
			}
		case n.Heartbeat != nil:
			s.watch.heartbeat(s, n.Heartbeat)
		case n.Lookup != nil:
			s.line.note(wire.Note{ID: n.ID, Answer: s.describe(n.Lookup)})
		case n.Fence != nil:
			s.obeyFence(n.ID, n.Fence)
		case n.Answer != nil:
			s.requests.Answered(n.ID, *n.Answer)
		case n.Widen:
			s.wantStripes()
		case n.Credit != nil || n.Room != 0 || n.Unused != 0:
			s.hearOfRoom(n)
		case n.Revoked != nil:
			if shortcut := s.shortcut(); shortcut != nil {
				shortcut.Revoke(*n.Revoked)
			}
		}
	}
}

// ask sends a note and awaits its answer, for as long as the session lasts.
func (s *Session) ask(n wire.Note) (wire.Answer, bool) {
	a, err := s.requests.Ask(s.ctx, func(id uint64) {
		n.ID = id
		s.line.note(n)
	})
	return a, err == nil
}
