package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/host"
)

// Anyone may connect without a key, so these limits keep clients from using up the process's descriptors.
const (
	maxScrapers   = 64
	scrapeTimeout = 5 * time.Second
)

// A monitor serves /metrics and /healthz for `yonder serve`.
type monitor struct {
	node      *yonder.Node
	published []*yonder.Region
	maxPeers  int
	// draining is set once the server has begun to shut down.
	draining atomic.Bool
}

// listen serves at addr in the background, until stop is called.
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
	if len(s.conns) > maxScrapers {
		s.conns[0].Close()
		s.conns = slices.Delete(s.conns, 0, 1)
	}
}

// health returns the reason why a new peer would not be served, or nil. It names no region, because the client has shown no key.
func (m *monitor) health(ctx context.Context) error {
	if m.draining.Load() {
		return errors.New("the server is shutting down")
	}
	if m.node.Stats().Peers >= m.maxPeers {
		return fmt.Errorf("the server has reached its limit of %d peers", m.maxPeers)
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

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// writeMetrics writes s in Prometheus's text format.
func writeMetrics(w io.Writer, s yonder.Stats) {
	var name string // of the family that is being written
	family := func(suffix, help string) {
		name = "yonder_" + suffix
		kind := "gauge"
		if strings.HasSuffix(name, "_total") {
			kind = "counter"
		}
		fmt.Fprintf(w, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", name, help, kind)
	}
	single := func(suffix, help string, value uint64) {
		family(suffix, help)
		fmt.Fprintln(w, name, value)
	}
	traffic := func(suffix, help string, value func(yonder.Traffic) uint64) {
		family(suffix, help)
		for i, side := range [][]yonder.Traffic{s.Issued, s.Served} {
			for _, t := range side {
				fmt.Fprintf(w, "%s{side=%q,transport=%q,rung=%q,class=%q} %d\n", name, []string{"issued", "served"}[i], t.Transport, t.Rung, t.Class, value(t))
			}
		}
	}
	single("peers", "Peers that are connected.", uint64(s.Peers))
	single("regions", "Regions and grants that are open.", uint64(s.Regions))
	single("unread_bytes", "Bytes of unread messages, as counted against their limit.", uint64(s.UnreadBytes))
	single("peers_connected_total", "Peers that have connected.", s.Connected)
	single("peers_lost_total", "Peers that were lost without closing their connection.", s.Lost)
	single("peers_rejected_total", "Incoming connections that did not become peers.", s.Rejected)
	traffic("operations_total", "Operations that have finished.", func(t yonder.Traffic) uint64 { return t.Operations })
	traffic("bytes_total", "Bytes of the operations that have succeeded.", func(t yonder.Traffic) uint64 { return t.Bytes })
	traffic("errors_total", "Operations that have failed.", func(t yonder.Traffic) uint64 { return t.Errors })
	family("fallbacks_total", "Times that a better path was refused.")
	for _, f := range s.Fallbacks {
		fmt.Fprintf(w, "%s{path=\"%s\",id=\"%s\"} %d\n", name, labelEscapes.Replace(f.Path), labelEscapes.Replace(f.ID), f.Count)
	}
}
