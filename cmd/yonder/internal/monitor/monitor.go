// Package monitor serves /metrics and /healthz for `yonder serve`.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/host"
)

// Anyone may connect without a key, so these limits keep clients from using up the process's descriptors.
const (
	MaxScrapers   = 64
	ScrapeTimeout = 5 * time.Second
)

// A Monitor reports on a node over HTTP.
type Monitor struct {
	Node      *yonder.Node
	Published map[string]*yonder.Region
	MaxPeers  int
	// Draining is set once the server has begun to shut down.
	Draining atomic.Bool
}

// Listen serves at addr in the background, until stop is called.
func (m *Monitor) Listen(addr string, log *slog.Logger) (bound string, stop func(), err error) {
	l, bound, err := host.Listen(net.Listen, addr, log)
	if err != nil {
		return "", nil, err
	}
	pages := http.NewServeMux()
	pages.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		writeMetrics(w, m.Node.Stats())
	})
	pages.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		if err := m.health(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "ok")
		}
	})
	s := &http.Server{
		Handler: pages, ReadTimeout: ScrapeTimeout, WriteTimeout: ScrapeTimeout, MaxHeaderBytes: 16 << 10,
		ErrorLog:  slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ConnState: new(scrapers).track,
	}
	go s.Serve(l)
	return bound, func() { s.Close() }, nil
}

// scrapers are the monitor's connections, the oldest first.
type scrapers struct {
	mu    sync.Mutex
	conns []net.Conn
}

// track closes the oldest connection when there is one too many, so that idle ones cannot make a healthy server fail its probes.
func (s *scrapers) track(c net.Conn, state http.ConnState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch state {
	case http.StateNew:
		s.conns = append(s.conns, c)
	case http.StateClosed:
		s.conns = slices.DeleteFunc(s.conns, func(other net.Conn) bool { return other == c })
	}
	if len(s.conns) > MaxScrapers {
		s.conns[0].Close()
		s.conns = slices.Delete(s.conns, 0, 1)
	}
}

// health returns the reason why a new peer would not be served, or nil. It names no region, because the client has shown no key.
func (m *Monitor) health(ctx context.Context) error {
	if m.Draining.Load() {
		return errors.New("the server is shutting down")
	}
	if m.Node.Stats().Peers >= m.MaxPeers {
		return fmt.Errorf("the server has reached its limit of %d peers", m.MaxPeers)
	}
	for _, r := range m.Published {
		// The last byte is the one that a truncated file lacks.
		last := make([]byte, min(r.Size(), 1))
		if err := r.Remote().Read(ctx, last, r.Size()-int64(len(last))); err != nil {
			return fmt.Errorf("a published region cannot be read: %w", errors.Unwrap(err))
		}
	}
	return nil
}
