package conformance

import (
	"bytes"
	"maps"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

// A proxy gives each connection to the next of its backends, as a load balancer does.
// It can also hold traffic back, watch for a text, and alter what passes.
type proxy struct {
	listener net.Listener
	running  sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	conns   []net.Conn
	held    selection   // these connections pass on nothing, not even their end
	bytes   map[int]int // how many each connection has carried
	watched []byte
	seen    bool
	alter   func(conn int, reply bool, b []byte) []byte // or nil
	piece   int                                         // if it is not 0, each connection carries so many bytes at a time, after a pause
	pause   time.Duration
}

// A selection is some of a proxy's connections, of which the first is a session's control connection.
type selection int

const (
	controlConnection selection = 1 << iota
	laneConnections             // the four that follow it
	stripeConnections
	repliesOnly // only the direction from the backend

	dataConnections = laneConnections | stripeConnections
	everyConnection = controlConnection | dataConnections
)

func (s selection) has(n int, reply bool) bool {
	return s&(1<<min((n+3)/4, 2)) != 0 && (reply || s&repliesOnly == 0)
}

func newProxy(l net.Listener, network string, backends ...string) *proxy {
	p := &proxy{listener: l, bytes: map[int]int{}}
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
			p.running.Go(func() { p.forward(n, false, front, back) })
			p.running.Go(func() { p.forward(n, true, back, front) })
		}
	})
	return p
}

func startProxy(t *testing.T, network string, backends ...string) *proxy {
	p := newProxy(assert.Must(net.Listen("tcp", "127.0.0.1:0"))(t), network, backends...)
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

func (p *proxy) tamper(alter func(conn int, reply bool, b []byte) []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.alter = alter
}

func (p *proxy) slow(piece int, pause time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.piece, p.pause = piece, pause
}

func (p *proxy) carried() map[int]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.bytes)
}

func (p *proxy) saw() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.seen
}

func (p *proxy) forward(n int, reply bool, from, to net.Conn) {
	buf := make([]byte, 64<<10)
	for {
		k, err := from.Read(buf)
		p.mu.Lock()
		for p.held.has(n, reply) {
			p.changed.Wait()
		}
		p.bytes[n] += k
		p.seen = p.seen || p.watched != nil && bytes.Contains(buf[:k], p.watched)
		out := buf[:k]
		if p.alter != nil && k > 0 {
			out = p.alter(n, reply, out)
		}
		piece := p.piece
		pause := p.pause
		p.mu.Unlock()
		for ; piece > 0 && len(out) > piece; out = out[piece:] {
			_, _ = to.Write(out[:piece])
			time.Sleep(pause)
		}
		if _, werr := to.Write(out); err != nil || werr != nil {
			_ = to.(interface{ CloseWrite() error }).CloseWrite()
			return
		}
	}
}
