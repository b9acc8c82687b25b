package control

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/yonder-rdma/yonder/internal/errs"
)

// A PeerCounts counts an endpoint's peers.
type PeerCounts struct {
	Present                   int
	Connected, Lost, Rejected uint64
}

// PeerCounts returns the current counts.
func (e *Endpoint) PeerCounts() PeerCounts {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.peerCounts
}

func (e *Endpoint) count(change func(*PeerCounts)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change(&e.peerCounts)
}

// recordConnected logs and counts a session that has its path.
func (s *Session) recordConnected(log *slog.Logger) {
	p := s.describePath()
	log.Info("peer connected", "transport", p.Transport, "encrypted", p.Encrypted, "refused", p.Refusals)
	for _, r := range p.Refusals {
		s.endpoint.Stats.Fallback(r)
	}
	s.endpoint.count(func(c *PeerCounts) {
		c.Present++
		c.Connected++
	})
}

// recordRejected logs and counts a session that never got a path.
func (s *Session) recordRejected(log *slog.Logger, cause error) {
	s.endpoint.count(func(c *PeerCounts) { c.Rejected++ })
	level := slog.LevelWarn
	if errors.Is(cause, errNoPath) && !s.isDialer { // The dialer gets the full error, and may only have been probing.
		level = slog.LevelInfo
	}
	log.Log(context.Background(), level, "no session with a peer", "cause", cause)
}

// recordEnded logs and counts a session that has ended. The reader must have returned,
// because a peer whose last note is a goodbye does not count as lost.
func (s *Session) recordEnded(log *slog.Logger, cause error) {
	if s.reader.goodbye != nil || errors.Is(cause, errs.ErrClosed) {
		s.endpoint.count(func(c *PeerCounts) { c.Present-- })
		// The end of a data connection may have overtaken the goodbye, and given a cause that suggests a crash.
		log.Info("peer gone", "cause", cmp.Or(s.reader.goodbye, cause))
		return
	}
	s.endpoint.count(func(c *PeerCounts) {
		c.Present--
		c.Lost++
	})
	log.Warn("peer lost", "cause", cause)
}
