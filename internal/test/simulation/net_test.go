package simulation

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder/internal/memory/region"
)

// A network is all the wires of a simulation.
type network struct {
	mu        sync.Mutex
	random    *rand.Rand
	listeners map[string]*listener
	wires     []*pipe
	ready     []*pipe
	halves    map[string]*channel // whose other end has not come yet
	channels  []*channel          // one end of each that has not failed
	exported  map[uint64]*region.Region
}

// newNetwork returns a network that draws on random, in the goroutine that calls Move, Stall, Break and Fail.
func newNetwork(random *rand.Rand) *network {
	return &network{random: random, listeners: map[string]*listener{}, halves: map[string]*channel{}, exported: map[uint64]*region.Region{}}
}

// A pipe carries bytes or messages one way.
type pipe struct {
	reverse   *pipe
	stalled   time.Time // until
	capacity  int
	flying    []byte   // written and not yet arrived
	arrived   []byte   // and not yet read
	messages  [][]byte // flying, on a channel
	lost      [][]byte // on a broken one
	deliver   func([]byte)
	errands   []errand // flying, from an adapter
	deaf      bool     // the reader takes no more of those
	ended     bool     // the writer has closed it
	endSeen   bool     // and that has arrived
	abandoned bool     // the reader has closed it
	// A reset is seen by one end only. What that end had sent still arrives, at any time.
	writerReset, readerReset bool
	wakeReader, wakeWriter   func()
}

func (n *network) newWires() (*pipe, *pipe) {
	a, b := &pipe{capacity: 64 << 10}, &pipe{capacity: 64 << 10}
	a.reverse, b.reverse = b, a
	n.wires = append(n.wires, a, b)
	return a, b
}

func wake(f *func()) {
	if *f != nil {
		(*f)()
	}
}

// Movable returns how many wires have something to deliver now.
func (n *network) Movable() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	now := time.Now()
	n.wires, n.ready = slices.DeleteFunc(n.wires, func(w *pipe) bool { return w.abandoned && w.ended }), n.ready[:0]
	for _, w := range n.wires {
		if (len(w.flying) > 0 || len(w.messages) > 0 && w.deliver != nil || w.hasErrand() || w.ended && !w.endSeen) && !now.Before(w.stalled) {
			n.ready = append(n.ready, w)
		}
	}
	return len(n.ready)
}

// Move delivers any one errand or message, or some of the bytes, of one of those wires, and returns how many bytes.
func (n *network) Move(i int) int {
	n.mu.Lock()
	w := n.ready[i]
	if w.hasErrand() {
		e := w.takeErrand(n.random.IntN(len(w.errands)))
		n.mu.Unlock()
		size := e.batch.Size
		e.link.Post(e.batch)
		return size
	}
	if len(w.messages) > 0 && w.deliver != nil {
		k := n.random.IntN(len(w.messages))
		msg, deliver := w.messages[k], w.deliver
		if n.random.IntN(50) > 0 { // Otherwise it comes again.
			w.messages = slices.Delete(w.messages, k, k+1)
		}
		n.mu.Unlock()
		deliver(msg)
		return len(msg)
	}
	defer n.mu.Unlock()
	k := min(len(w.flying), 1+n.random.IntN([]int{8, 200, 1 << 17, 1 << 17}[n.random.IntN(4)]))
	if !w.abandoned {
		w.arrived = append(w.arrived, w.flying[:k]...)
	}
	w.flying, w.endSeen = w.flying[k:], k == 0
	wake(&w.wakeReader)
	wake(&w.wakeWriter)
	return k
}

// Stall holds up one pipe for a while.
func (n *network) Stall(d time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.wires) > 0 {
		n.wires[n.random.IntN(len(n.wires))].stalled = time.Now().Add(d)
	}
}

// Break resets one end of a connection, and holds up all that is on its way anywhere for up to d.
// So the news travels no faster than stale requests do.
func (n *network) Break(d time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.wires) == 0 {
		return
	}
	w := n.wires[n.random.IntN(len(n.wires))]
	w.writerReset, w.reverse.readerReset = true, true
	wake(&w.wakeWriter)
	wake(&w.reverse.wakeReader)
	for _, w := range n.wires {
		w.stalled = time.Now().Add(time.Duration(n.random.Int64N(int64(d))))
	}
}

type address string

func (address) Network() string  { return "tcp" }
func (a address) String() string { return string(a) }

type listener struct {
	address
	conns  chan net.Conn
	closed chan struct{}
}

func (l *listener) Addr() net.Addr { return l.address }

func (l *listener) Close() error {
	close(l.closed)
	return nil
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

// Listen is net.Listen.
func (n *network) Listen(_, addr string) (net.Listener, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.listeners[addr] = &listener{address(addr), make(chan net.Conn), make(chan struct{})}
	return n.listeners[addr], nil
}

// Dial is net.Dialer.DialContext.
func (n *network) Dial(_ context.Context, _, addr string) (net.Conn, error) {
	n.mu.Lock()
	l := n.listeners[addr]
	there, back := n.newWires()
	n.mu.Unlock()
	select {
	case l.conns <- newConn(n, there, back, "dialler:1"):
		return newConn(n, back, there, addr), nil
	case <-l.closed:
		return nil, errors.New("connection refused")
	}
}
