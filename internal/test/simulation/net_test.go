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

// A network is a simulated network, worse than any real one. Nothing in it moves until
// Move is called, and all its choices come from one seed.
type network struct {
	mu        sync.Mutex
	random    *rand.Rand
	listeners map[string]*listener
	pipes     []*pipe
	ready     []*pipe
	unpaired  map[string]*channel // channels whose other end has not connected yet
	channels  []*channel          // one end of each that has not failed
	exported  map[uint64]*region.Region
}

// newNetwork returns a network that draws on random, in the goroutine that calls Move, Stall, Break and Fail.
func newNetwork(random *rand.Rand) *network {
	return &network{random: random, listeners: map[string]*listener{}, unpaired: map[string]*channel{}, exported: map[uint64]*region.Region{}}
}

// A pipe carries bytes or messages one way.
type pipe struct {
	reverse   *pipe
	stalled   time.Time // nothing moves before this time
	capacity  int
	inFlight  []byte   // written and not yet arrived
	arrived   []byte   // and not yet read
	messages  [][]byte // in flight, on a channel
	lost      [][]byte // sent on a broken channel
	deliver   func([]byte)
	requests  []request // in flight, from an adapter
	fenced    bool      // the reader accepts no more requests
	ended     bool      // the writer has closed it
	endSeen   bool      // the reader has seen the close
	abandoned bool      // the reader has closed it
	// A reset is seen by one end only. What that end had sent still arrives, at any time.
	writerReset, readerReset bool
	wakeReader, wakeWriter   func()
}

func (n *network) newPipes() (*pipe, *pipe) {
	a, b := &pipe{capacity: 64 << 10}, &pipe{capacity: 64 << 10}
	a.reverse, b.reverse = b, a
	n.pipes = append(n.pipes, a, b)
	return a, b
}

func wake(f *func()) {
	if *f != nil {
		(*f)()
	}
}

// Movable returns how many pipes have something to deliver now.
func (n *network) Movable() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	now := time.Now()
	n.pipes = slices.DeleteFunc(n.pipes, func(w *pipe) bool { return w.abandoned && w.ended })
	n.ready = n.ready[:0]
	for _, w := range n.pipes {
		if (len(w.inFlight) > 0 || len(w.messages) > 0 && w.deliver != nil || w.hasRequest() || w.ended && !w.endSeen) && !now.Before(w.stalled) {
			n.ready = append(n.ready, w)
		}
	}
	return len(n.ready)
}

// Move delivers any one request or message, or some of the bytes, of one of those pipes, and returns how many bytes.
func (n *network) Move(i int) int {
	n.mu.Lock()
	w := n.ready[i]
	if w.hasRequest() {
		e := w.takeRequest(n.random.IntN(len(w.requests)))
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
	k := min(len(w.inFlight), 1+n.random.IntN([]int{8, 200, 1 << 17, 1 << 17}[n.random.IntN(4)]))
	if !w.abandoned {
		w.arrived = append(w.arrived, w.inFlight[:k]...)
	}
	w.inFlight = w.inFlight[k:]
	w.endSeen = k == 0
	wake(&w.wakeReader)
	wake(&w.wakeWriter)
	return k
}

// Stall holds up one pipe for a while.
func (n *network) Stall(d time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.pipes) > 0 {
		n.pipes[n.random.IntN(len(n.pipes))].stalled = time.Now().Add(d)
	}
}

// Break resets one end of a connection, and holds up all that is on its way anywhere for up to d.
// So stale requests may arrive after the news of the reset.
func (n *network) Break(d time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.pipes) == 0 {
		return
	}
	w := n.pipes[n.random.IntN(len(n.pipes))]
	w.writerReset, w.reverse.readerReset = true, true
	wake(&w.wakeWriter)
	wake(&w.reverse.wakeReader)
	for _, w := range n.pipes {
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
	out, back := n.newPipes()
	n.mu.Unlock()
	select {
	case l.conns <- newConn(n, out, back, "dialler:1"):
		return newConn(n, back, out, addr), nil
	case <-l.closed:
		return nil, errors.New("connection refused")
	}
}
