package control

import (
	"errors"
	"log/slog"

	"github.com/yonder-rdma/yonder/internal/errs"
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

// depart logs and counts a session that has ended. It must follow the peer's last note, which may be a goodbye.
func (s *Session) depart(log *slog.Logger, cause error) {
	lost := !s.heardGoodbye.Load() && !errors.Is(cause, errs.ErrClosed)
	s.endpoint.count(func(c *Census) {
		c.Present--
		if lost {
			c.Lost++
		}
	})
	if lost {
		log.Warn("peer lost", "cause", cause)
	} else {
		log.Info("peer gone", "cause", cause)
	}
}
