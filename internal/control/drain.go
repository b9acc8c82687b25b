package control

import (
	"context"
	"errors"
	"sync"

	"github.com/yonder-rdma/yonder/internal/finding"
	"github.com/yonder-rdma/yonder/internal/wire"
)

var (
	errLeaving     = finding.Errorf(finding.ErrClosed, "the node is shutting down")
	errPeerLeaving = finding.Errorf(finding.ErrPeerLost, "the peer is shutting down")
)

// drainNotes is how many a session has from a node that shuts down.
const drainNotes = 2

// Drain stops listening and dialling, and returns once no session has work under way, or ctx has ended.
//
// The peers finish first, since this node may need any session to answer their calls.
// They are asked again at the end, since they may be replying to its own.
func (e *Endpoint) Drain(ctx context.Context) {
	e.mu.Lock()
	e.stopAdmitting()
	var sessions []*Session
	for _, o := range e.owners {
		sessions = append(sessions, o.sessions...)
	}
	e.mu.Unlock()
	everywhere := func(f func(context.Context, *Session)) {
		var running sync.WaitGroup
		for _, s := range sessions {
			running.Go(func() {
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				defer context.AfterFunc(s.ctx, cancel)()
				f(ctx, s)
			})
		}
		running.Wait()
	}
	everywhere(func(ctx context.Context, s *Session) {
		select {
		case <-s.ready:
			s.askToDrain(ctx)
		case <-ctx.Done():
		}
	})
	everywhere(func(ctx context.Context, s *Session) {
		s.drain(ctx, errLeaving)
		s.askToDrain(ctx)
	})
}

func (s *Session) askToDrain(ctx context.Context) {
	if ctx.Err() == nil {
		_, _ = s.requests.Ask(ctx, func(id uint64) { s.line.note(wire.Note{ID: id, Drain: true}) })
	}
}

func (s *Session) drain(ctx context.Context, cause error) {
	s.Gate().Divert() // Direct calls would not pass the door.
	s.door.Drain(ctx, cause)
}

func (s *Session) obeyDrain(id uint64) {
	if s.drains++; s.drains > drainNotes {
		s.lose(errors.New("it shuts down again and again"))
		return
	}
	s.leaving.Store(true)
	s.endpoint.spawn(func() {
		s.drain(s.ctx, errPeerLeaving)
		s.report()
		s.line.note(wire.Note{ID: id, Answer: &wire.Answer{}})
	})
}
