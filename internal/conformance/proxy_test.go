package conformance

import (
	"bytes"
	"net"
	"sync"
	"testing"
)

// A proxy gives each connection to the next of its backends, as a load balancer does.
// It can also hold traffic back, and watch for a text.
type proxy struct {
	listener net.Listener
	running  sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	conns   []net.Conn
	held    selection // these carry nothing, not even their end
	watched []byte
	seen    bool
}

// A selection is some of a proxy's connections, of which the first is a session's control connection.
type selection int

const (
	controlConnection selection = 1 << iota
	dataConnections
	everyConnection = controlConnection | dataConnections
)

func newProxy(l net.Listener, network string, backends ...string) *proxy {
	p := &proxy{listener: l}
	p.changed = sync.NewCond(&p.mu)
	p.running.Go(func() {
		for n := 0; ; n++ {
			front, err := l.Accept()
			if err != nil {
				return
			}
			back, err := net.Dial(network, backends[n%len(backends)])
			if err != nil {
				front.Close()
				continue
			}
			p.mu.Lock()
			p.conns = append(p.conns, front, back)
			p.mu.Unlock()
			p.running.Go(func() { p.pump(n, front, back) })
			p.running.Go(func() { p.pump(n, back, front) })
		}
	})
	return p
}

func startProxy(t *testing.T, network string, backends ...string) *proxy {
	p := newProxy(must(net.Listen("tcp", "127.0.0.1:0"))(t), network, backends...)
	t.Cleanup(func() {
		p.listener.Close()
		p.hold(0)
		p.mu.Lock()
		for _, c := range p.conns {
			c.Close()
		}
		p.mu.Unlock()
		p.running.Wait()
	})
	return p
}

func (p *proxy) addr() string { return p.listener.Addr().String() }

func (p *proxy) hold(s selection) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held = s
	p.changed.Broadcast()
}

func (p *proxy) watch(text []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watched = text
}

func (p *proxy) saw() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.seen
}

func (p *proxy) pump(n int, from, to net.Conn) {
	buf := make([]byte, 64<<10)
	for {
		k, err := from.Read(buf)
		p.mu.Lock()
		for p.held&(1<<min(n, 1)) != 0 {
			p.changed.Wait()
		}
		p.seen = p.seen || p.watched != nil && bytes.Contains(buf[:k], p.watched)
		p.mu.Unlock()
		if _, werr := to.Write(buf[:k]); err != nil || werr != nil {
			_ = to.(interface{ CloseWrite() error }).CloseWrite()
			return
		}
	}
}
