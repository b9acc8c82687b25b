package simulation

import (
	"errors"
	"io"
	"net"
	"os"
	"time"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
)

var errReset = errors.New("connection reset")

// A conn is one end of a connection, which is a pipe in each direction. It blocks, as a net.Conn does.
type conn struct {
	network *network
	in, out *pipe
	peer    address
	read    waiter
	write   waiter
}

type waiter struct {
	wakeup   chan struct{}
	deadline time.Time
}

func (w *waiter) wake() {
	select {
	case w.wakeup <- struct{}{}:
	default:
	}
}

func newConn(n *network, in, out *pipe, peer string) *conn {
	c := &conn{network: n, in: in, out: out, peer: address(peer)}
	c.read.wakeup, c.write.wakeup = make(chan struct{}, 1), make(chan struct{}, 1)
	n.mu.Lock()
	defer n.mu.Unlock()
	in.wakeReader, out.wakeWriter = c.read.wake, c.write.wake
	return c
}

// tryRead and tryWrite do not block. They, readable and writable run under the network's lock.
func (c *conn) tryRead(b []byte) (int, error) {
	switch p := c.in; {
	case p.abandoned:
		return 0, net.ErrClosed
	case p.readerReset:
		return 0, errReset
	case len(p.arrived) == 0 && p.endSeen:
		return 0, io.EOF
	}
	n := copy(b, c.in.arrived)
	c.in.arrived = c.in.arrived[n:]
	wake(c.in.wakeWriter)
	return n, nil
}

func (c *conn) tryWrite(b []byte) (int, error) {
	if c.out.ended || c.out.writerReset {
		return 0, errReset
	}
	n := min(len(b), c.room())
	c.out.inFlight = append(c.out.inFlight, b[:n]...)
	return n, nil
}

func (c *conn) room() int { return c.out.capacity - len(c.out.inFlight) - len(c.out.arrived) }

func (c *conn) readable() bool { return len(c.in.arrived) > 0 || c.in.endSeen || c.in.readerReset }
func (c *conn) writable() bool { return c.room() > 0 || c.out.writerReset }

func (c *conn) block(w *waiter, try func([]byte) (int, error), b []byte) (int, error) {
	for {
		c.network.mu.Lock()
		n, err := try(b)
		deadline := w.deadline
		c.network.mu.Unlock()
		if n > 0 || err != nil || len(b) == 0 {
			return n, err
		}
		var expired <-chan time.Time
		if !deadline.IsZero() {
			expired = time.After(time.Until(deadline))
		}
		select {
		case <-w.wakeup:
		case <-expired:
			return 0, os.ErrDeadlineExceeded
		}
	}
}

func (c *conn) Read(b []byte) (int, error) { return c.block(&c.read, c.tryRead, b) }

func (c *conn) Write(b []byte) (total int, err error) {
	for n := 0; total < len(b) && err == nil; total += n {
		n, err = c.block(&c.write, c.tryWrite, b[total:])
	}
	return total, err
}

func (c *conn) Close() error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	c.out.ended = true
	c.in.abandoned = true
	c.in.arrived = nil
	wake(c.in.wakeWriter)
	c.read.wake()
	c.write.wake()
	return nil
}

func (c *conn) setDeadline(t time.Time, waiters ...*waiter) error {
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	for _, w := range waiters {
		w.deadline = t
		w.wake()
	}
	return nil
}

func (c *conn) SetDeadline(t time.Time) error      { return c.setDeadline(t, &c.read, &c.write) }
func (c *conn) SetReadDeadline(t time.Time) error  { return c.setDeadline(t, &c.read) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.setDeadline(t, &c.write) }
func (c *conn) LocalAddr() net.Addr                { return address("here:1") }
func (c *conn) RemoteAddr() net.Addr               { return c.peer }

// A stream is a conn that never blocks.
type stream struct{ c *conn }

func (s stream) each(move func([]byte) (int, error), bufs [][]byte) (total int, err error) {
	s.c.network.mu.Lock()
	defer s.c.network.mu.Unlock()
	for _, b := range bufs {
		if len(b) == 0 {
			panic("a stream was given an empty buffer")
		}
		n, err := move(b)
		if err != nil && total == 0 {
			return 0, err
		}
		total += n
		if n < len(b) {
			break
		}
	}
	return total, nil
}

func (s stream) Read(bufs [][]byte) (int, error)  { return s.each(s.c.tryRead, bufs) }
func (s stream) Write(bufs [][]byte) (int, error) { return s.each(s.c.tryWrite, bufs) }
func (s stream) Close()                           { s.c.Close() }

// Watch wakes t once, and only for the events that it has asked for. So a caller that forgets a Watch hangs.
func (s stream) Watch(t *progress.Task, read, write bool) error {
	c := s.c
	c.network.mu.Lock()
	defer c.network.mu.Unlock()
	check := func() {
		if read && c.readable() || write && c.writable() {
			read, write = false, false
			t.Wake()
		}
	}
	c.in.wakeReader, c.out.wakeWriter = check, check
	check()
	return nil
}
