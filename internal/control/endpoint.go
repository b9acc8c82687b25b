// Package control is the control plane: it admits peers, chooses and tries the
// path to each, answers lookups, and notices when a peer is lost.
package control

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/control/key"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	progressthread "github.com/yonder-rdma/yonder/internal/engine/sentry"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/stats"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// DefaultMaxPeers is the limit of a node that sets none.
const DefaultMaxPeers = 16384

// Config is what an endpoint needs from its node.
type Config struct {
	Keys           key.Ring
	Transports     []transport.Transport // best first
	Allowed        []string              // their names
	Encrypt        bool
	Plaintext      bool
	RequireNative  access.Set
	Timeout        time.Duration
	MaxPeers       int
	Stripes        int
	Regions        *region.Table
	Workers        *progress.Pool
	ProgressThread *progressthread.Thread // or nil
	Log            *slog.Logger
	Ledger         *stats.Ledger
	Dial           func(ctx context.Context, network, addr string) (net.Conn, error)
	// Welcome is told of each session before its first message.
	Welcome func(*Session) Receiver
}

// A Receiver takes the messages of one session.
type Receiver interface {
	// Deliver must not block.
	Deliver(kind wire.Kind, call uint64, data []byte) wire.Status
}

// An Endpoint is a node's end of all its sessions.
type Endpoint struct {
	Config
	ID       wire.NodeID
	identity key.Identity

	ctx           context.Context
	stop          context.CancelCauseFunc
	admitting     context.Context // ends when it drains
	stopAdmitting context.CancelFunc
	drainOnce     func() error
	running       sync.WaitGroup
	port          port

	mu       sync.Mutex
	owners   map[wire.NodeID]*owner
	sessions int // with those that are still trying paths
	serial   uint64
	census   Census
}

// NewEndpoint returns an endpoint that can dial.
func NewEndpoint(c Config) *Endpoint {
	e := &Endpoint{Config: c, owners: map[wire.NodeID]*owner{}}
	e.ctx, e.stop = context.WithCancelCause(context.Background())
	e.admitting, e.stopAdmitting = context.WithCancel(e.ctx)
	e.drainOnce = sync.OnceValue(e.drain)
	e.identity = key.NewIdentity()
	e.ID = e.identity.ID()
	return e
}

// Connect dials a peer, and returns once a path to it has passed its trial.
func (e *Endpoint) Connect(ctx context.Context, addr string) (*Session, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if e.admitting.Err() != nil {
		return nil, cmp.Or(context.Cause(e.ctx), errLeaving)
	}
	s := e.newSession(addr, true)
	if !e.spawn(func() { s.run(nil, func() {}) }) {
		return nil, errs.ErrNodeClosed
	}
	select {
	case <-s.ready:
		return s, nil
	case <-s.done:
		return nil, s.Err()
	case <-ctx.Done():
		s.end(errPeerClosed)
		return nil, ctx.Err()
	}
}

// spawn runs f in a goroutine that Close waits for, unless Close has begun.
func (e *Endpoint) spawn(f func()) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return false
	}
	e.running.Go(f)
	return true
}

// joined returns the sessions that have passed their handshakes. The caller holds the lock.
func (e *Endpoint) joined() (sessions []*Session) {
	for _, o := range e.owners {
		sessions = append(sessions, o.sessions...)
	}
	return sessions
}

// inParallel runs f on all the sessions at once, and waits for it.
func inParallel(sessions []*Session, f func(*Session)) {
	var running sync.WaitGroup
	for _, s := range sessions {
		running.Go(func() { f(s) })
	}
	running.Wait()
}

var errPeerClosed = errs.Errorf(errs.ErrClosed, "the Peer is closed")

// Close stops listening, and ends every session.
func (e *Endpoint) Close() {
	e.mu.Lock()
	e.stop(errs.ErrNodeClosed)
	e.mu.Unlock()
	e.running.Wait()
}
