package yonder

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/control"
	"github.com/yonder-rdma/yonder/internal/control/key"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/engine/queue"
	progressthread "github.com/yonder-rdma/yonder/internal/engine/sentry"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/inside"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/stats"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// A Node owns regions and talks to peers. A program usually has one. It is safe for many goroutines.
type Node struct {
	config         Config
	addr           string
	keyErr         error // why a node that does not listen has begun with no key
	keyGiven       bool  // in Config.Key, which config does not keep
	ledger         stats.Ledger
	regions        region.Table
	workers        *progress.Pool
	progressThread *progressthread.Thread
	endpoint       *control.Endpoint
	queues         queue.Node
	inbox          *inbox
	overhear       atomic.Pointer[func(inside.Peer, []byte) bool] // see inside.Overhear
	self           self
	closing        sync.Once
}

// A world is what a node reaches its peers through. The simulation has its own.
type world struct {
	transports func(*transport.Node) []transport.Transport
	workers    func(spin time.Duration) *progress.Pool
	listen     func(network, addr string) (net.Listener, error)
	dial       func(ctx context.Context, network, addr string) (net.Conn, error)
}

// Open starts a node.
func Open(c Config) (*Node, error) {
	// Heartbeats do the work of TCP's keep-alives, and data connections must be plain TCP for splicing.
	listener, dialler := net.ListenConfig{KeepAlive: -1}, net.Dialer{KeepAlive: -1}
	listener.SetMultipathTCP(false)
	listen := func(network, addr string) (net.Listener, error) {
		return listener.Listen(context.Background(), network, addr)
	}
	memops.AllowPublish()
	n, err := open(c, world{transports, progress.NewPool, listen, dialler.DialContext})
	if err != nil {
		return nil, fmt.Errorf("yonder: open: %w", err)
	}
	return n, nil
}

func open(c Config, w world) (*Node, error) {
	if err := c.complete(); err != nil {
		return nil, err
	}
	devices, err := transport.Chosen("Config.Devices", c.Devices)
	if err != nil {
		return nil, err
	}
	keys, err := key.Find(c.Key)
	if err != nil && (c.Listen != "" || !errors.Is(err, key.ErrNoDefault)) {
		return nil, err
	}
	n := &Node{config: c, keyErr: err, keyGiven: c.Key != nil, workers: w.workers(c.Spin), inbox: newInbox()}
	n.config.Key = nil
	n.self.sheet, n.progressThread = n.ledger.Sheet(local), progressthread.New(&n.regions, n.workers)
	n.queues.Patience, n.queues.Workers, n.queues.Self = c.PeerTimeout, n.workers, &n.self
	built := w.transports(&transport.Node{
		Regions: &n.regions, Workers: n.workers, Log: c.Logger, Ledger: &n.ledger, Timeout: c.PeerTimeout, RequireNative: c.RequireNative,
		Devices: devices, Provider: c.Provider, Listed: c.Transports,
	})
	if c.Transports == nil {
		c.Transports = transport.Names
	}
	n.endpoint = control.NewEndpoint(control.Config{
		Keys: keys, Transports: built, Allowed: c.Transports, Encrypt: c.Encrypt, Plaintext: c.Plaintext, RequireNative: c.RequireNative,
		Timeout: c.PeerTimeout, MaxPeers: c.MaxPeers, Stripes: c.Stripes, Regions: &n.regions, Workers: n.workers, ProgressThread: n.progressThread, Log: c.Logger, Ledger: &n.ledger,
		Dial: w.dial, Welcome: func(s *control.Session) control.Receiver { return n.newPeer(s) },
	})
	if c.Listen != "" {
		if err := n.listen(w); err != nil {
			n.Close()
			return nil, err
		}
		c.Logger.Info("listening", "addr", n.addr, "keys", keys.IDs())
	}
	return n, nil
}

func (n *Node) listen(w world) error {
	addr, err := hostPort(n.config.Listen, defaultPort)
	if err != nil {
		return err
	}
	l, bound, err := host.Listen(w.listen, addr, n.config.Logger)
	if err != nil {
		return err
	}
	n.endpoint.Listen(l)
	n.addr = bound
	if n.config.Advertise != "" {
		_, port, _ := net.SplitHostPort(n.addr)
		n.addr, err = hostPort(n.config.Advertise, port)
	}
	return err
}

// Addr returns the address for peers to dial, or "" if the node does not listen.
func (n *Node) Addr() string { return n.addr }

// Dial connects to the node at addr: a host name or an IP address, and a port,
// which is 7471 if left out. It returns once a path has passed its trial.
//
// It fails with [ErrUnauthorized] if the keys differ, and with [ErrPeerLost] if no node answers.
func (n *Node) Dial(ctx context.Context, addr string) (*Peer, error) {
	addr, err := hostPort(addr, defaultPort)
	if err == nil && n.endpoint.Ring() == nil {
		err = n.keyErr
	}
	if err != nil {
		return nil, fmt.Errorf("yonder: dial: %w", err)
	}
	s, err := n.endpoint.Connect(ctx, addr)
	if err != nil {
		return nil, fmt.Errorf("yonder: dial %s: %w", addr, err)
	}
	return s.Receiver().(peerInbox).Peer, nil
}

// Shutdown parts from all peers once the work under way has finished, the node's and
// theirs. If ctx ends first it parts from them then, and returns the context's error.
// If Close or another call's context cuts it short, it returns [ErrClosed].
//
// It stops listening at once. Peers finish what they have posted and wait for the replies
// to their calls; their new work fails with [ErrPeerLost], and is not applied. Then this
// node does the same, and its new work fails with [ErrClosed]. Replies always pass.
//
// Receive then gives the messages that are still unread, and after them [ErrClosed].
// The regions stay open for the program to deal with those, so Close must follow.
func (n *Node) Shutdown(ctx context.Context) error {
	n.config.Logger.Info("shutting down")
	err := n.endpoint.Shutdown(ctx)
	n.inbox.end()
	if err != nil {
		return fmt.Errorf("yonder: shutdown: work may have been cut short: %w", err)
	}
	return nil
}

// Close closes the node's peers and regions, and drops its unread messages. Work in flight fails with [ErrClosed].
func (n *Node) Close() error {
	n.closing.Do(func() {
		n.self.closed.Store(true)
		n.inbox.close()
		n.endpoint.Close()
		n.regions.Close()
		for _, t := range n.endpoint.Transports {
			if t.Close != nil {
				t.Close()
			}
		}
		n.progressThread.Close()
		n.workers.Close()
	})
	return nil
}
