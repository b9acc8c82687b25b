package control

import (
	"errors"
	"log/slog"
	"slices"

	"github.com/yonder-rdma/yonder/internal/finding"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Census counts an endpoint's peers.
type Census struct {
	Present                   int
	Connected, Lost, Rejected uint64
}

// Census returns the counts as they are now.
func (e *Endpoint) Census() Census {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.census
}

func (e *Endpoint) count(change func(*Census)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	change(&e.census)
}

// arrive logs and counts a session that has its path.
func (s *Session) arrive(log *slog.Logger) {
	p := s.describePath()
	log.Info("peer connected", "transport", p.Transport, "encrypted", p.Encrypted, "refused", p.Refusals)
	for _, r := range p.Refusals {
		s.endpoint.Ledger.Fallback(r)
	}
	s.endpoint.count(func(c *Census) { c.Present, c.Connected = c.Present+1, c.Connected+1 })
}

// depart follows the peer's last note, which says whether it went in good order.
func (s *Session) depart(log *slog.Logger, cause error) {
	lost := !s.farewell.Load() && !errors.Is(cause, finding.ErrClosed)
	s.endpoint.count(func(c *Census) {
		if c.Present--; lost {
			c.Lost++
		}
	})
	if lost {
		log.Warn("peer lost", "cause", cause)
	} else {
		log.Info("peer gone", "cause", cause)
	}
}

// describePath returns the session's own path as it is now.
func (s *Session) describePath() finding.Path {
	now := s.path.Load()
	p := now.Path
	if p.Refusals = slices.Clone(p.Refusals); now.conn.Describe != nil {
		now.conn.Describe(&p)
	}
	return p
}

// countFallbacks counts the refusals that a region has beyond its session's.
func (s *Session) countFallbacks(f *Found) {
	common := s.describePath().Refusals
	for _, r := range f.Path().Refusals {
		if !slices.Contains(common, r) {
			s.sheet.Fallback(r)
			s.endpoint.Log.Info("a region takes a lesser path", "peer", s.Addr, "path", r.Path, "cause", r.Finding)
		}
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
