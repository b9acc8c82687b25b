package control

import (
	"cmp"
	"context"
	"errors"

	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/wire"
)

var (
	errShuttingDown     = errs.Errorf(errs.ErrClosed, "the node is shutting down")
	errPeerShuttingDown = errs.Errorf(errs.ErrPeerLost, "the peer is shutting down")
)

// maxDrainRequests is how often a node that shuts down asks each peer to drain.
const maxDrainRequests = 2

// Shutdown waits until no session has work under way, and then closes the endpoint. It fails if ctx or a Close
// cuts the wait short. Concurrent calls share one drain, because a peer accepts only maxDrainRequests.
func (e *Endpoint) Shutdown(ctx context.Context) error {
	defer e.Close()
	defer context.AfterFunc(ctx, e.Close)()
	err := e.drainOnce()
	return cmp.Or(ctx.Err(), err)
}

// drain stops listening and dialing, and returns once no session has work under way.
//
// The peers drain first, because this node may need any session to answer their calls.
// They are asked again at the end, because they may be replying to this node's calls.
func (e *Endpoint) drain() error {
	if e.ctx.Err() != nil {
		return nil // It was closed before, and has no work to wait for.
	}
	e.mu.Lock()
	e.stopAdmitting()
	sessions := e.allSessions()
	e.mu.Unlock()
	inParallel(sessions, (*Session).askToDrain)
	inParallel(sessions, func(s *Session) {
		s.drain(errShuttingDown)
		s.askToDrain()
	})
	return context.Cause(e.ctx)
}

// askToDrain returns once the peer has no work under way on the session, or the session has ended.
func (s *Session) askToDrain() {
	select {
	case <-s.ready:
	case <-s.ctx.Done():
	}
	if s.ctx.Err() == nil {
		s.request(wire.Note{Drain: true})
	}
}

// drain returns once this end has no work under way on the session. New work fails with cause.
func (s *Session) drain(cause error) {
	s.Gate().DisableFastPath() // Calls on a direct path must now take the slow path, which counts them.
	s.drainGroup.Drain(s.ctx, cause)
}

// handleDrain answers the peer's askToDrain.
func (s *Session) handleDrain(id uint64) {
	s.reader.drainRequests++
	if s.reader.drainRequests > maxDrainRequests {
		s.losePeer(errors.New("it has announced its shutdown too often"))
		return
	}
	s.peerShuttingDown.Store(true)
	s.endpoint.spawn(func() {
		s.drain(errPeerShuttingDown)
		s.sendReport()
		s.conn.answer(id, wire.Answer{})
	})
}
