package main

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

// Anyone may connect to the monitor, and must not use up the node's descriptors.
const (
	maxScrapers   = 64
	scrapeTimeout = 5 * time.Second
)

// A monitor tells how a server is doing, over HTTP.
type monitor struct {
	node      *yonder.Node
	published map[string]*yonder.Region
	maxPeers  int
	draining  atomic.Bool
}

func (m *monitor) listen(addr string, log *slog.Logger) (bound string, stop func(), err error) {
	l, bound, err := host.Listen(net.Listen, addr, log)
	if err != nil {
		return "", nil, err
	}
	pages := http.NewServeMux()
	pages.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		writeMetrics(w, m.node.Stats())
	})
	pages.HandleFunc("GET /healthz", func(w http.ResponseWriter, r *http.Request) {
		if err := m.health(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		} else {
			fmt.Fprintln(w, "ok")
		}
	})
	s := &http.Server{
		Handler: pages, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, MaxHeaderBytes: 16 << 10,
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

// track drops the oldest connection for one too many, so that idle ones cannot make a healthy server fail its probes.
func (s *scrapers) track(c net.Conn, state http.ConnState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch state {
	case http.StateNew:
		s.conns = append(s.conns, c)
	case http.StateClosed:
		s.conns = slices.DeleteFunc(s.conns, func(other net.Conn) bool { return other == c })
	}
	if len(s.conns) > maxScrapers {
		s.conns[0].Close()
		s.conns = slices.Delete(s.conns, 0, 1)
	}
}

// health says why a new peer would not be served. It names no region, since the asker has shown no key.
func (m *monitor) health(ctx context.Context) error {
	if m.draining.Load() {
		return errors.New("it is shutting down")
	}
	if m.node.Stats().Peers >= m.maxPeers {
		return fmt.Errorf("it has its limit of %d peers", m.maxPeers)
	}
	for _, r := range m.published {
		// The last byte is the one that a truncated file lacks.
		last := make([]byte, min(r.Size(), 1))
		if err := r.Remote().Read(ctx, last, r.Size()-int64(len(last))); err != nil {
			return fmt.Errorf("a published region cannot be read: %w", errors.Unwrap(err))
		}
	}
	return nil
}
