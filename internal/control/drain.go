package control

import (
	"cmp"
	"context"
	"errors"

	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/wire"
)

var (
	errLeaving     = errs.Errorf(errs.ErrClosed, "the node is shutting down")
	errPeerLeaving = errs.Errorf(errs.ErrPeerLost, "the peer is shutting down")
)

// drainNotes is how often a node that shuts down asks each peer to drain.
const drainNotes = 2

// Shutdown is Close once no session has work under way. It fails if ctx or a Close has cut that short.
// Calls share one drain, since a peer takes the notes of only one.
func (e *Endpoint) Shutdown(ctx context.Context) error {
	defer e.Close()
	defer context.AfterFunc(ctx, e.Close)()
	err := e.drainOnce()
	return cmp.Or(ctx.Err(), err)
}

// drain stops listening and dialling, and returns once no session has work under way.
//
// The peers finish first, since this node may need any session to answer their calls.
// They are asked again at the end, since they may be replying to its own.
func (e *Endpoint) drain() error {
	if e.ctx.Err() != nil {
		return nil // It was closed before, and has no work to wait for.
	}
	e.mu.Lock()
	e.stopAdmitting()
	sessions := e.joined()
	e.mu.Unlock()
	inParallel(sessions, (*Session).askToDrain)
	inParallel(sessions, func(s *Session) {
		s.drain(errLeaving)
		s.askToDrain()
	})
	return context.Cause(e.ctx)
}

// askToDrain returns once the peer has no work under way on the session, or that has ended.
func (s *Session) askToDrain() {
	select {
	case <-s.ready:
	case <-s.ctx.Done():
	}
	if s.ctx.Err() == nil {
		s.ask(wire.Note{Drain: true})
	}
}

// drain is the same for this end, whose new work then fails with cause.
func (s *Session) drain(cause error) {
	s.Gate().Divert() // Direct calls would not pass the door.
	s.door.Drain(s.ctx, cause)
}

// obeyDrain answers the peer's askToDrain.
func (s *Session) obeyDrain(id uint64) {
	s.drains++
	if s.drains > drainNotes {
		s.lose(errors.New("it shuts down again and again"))
		return
	}
	s.leaving.Store(true)
	s.endpoint.spawn(func() {
		s.drain(errPeerLeaving)
		s.report()
		s.line.note(wire.Note{ID: id, Answer: &wire.Answer{}})
	})
}
