package control

import (
	"bytes"
	"crypto/tls"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/control/keepalive"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	// maxBacklog limits unsent bytes. Flow control and the limit on lookups keep a peer that reads below it.
	maxBacklog = 16 << 20
	// closeTimeout is how long a closing connection tries to send its backlog.
	closeTimeout = 100 * time.Millisecond
)

// A controlConn is the TLS connection that carries a session's notes. Sending never
// blocks, so a peer that has stopped reading holds up neither the reader nor a caller.
type controlConn struct {
	tls        *tls.Conn
	keepalive  *keepalive.Conn // lies beneath tls
	fail       func(error)
	wake       chan struct{} // tells writeLoop that there is a backlog
	writerDone chan struct{}
	channels   [wire.RecordSideChannel + 1]atomic.Pointer[sideChannel] // those that are open, by their type of record

	mu      sync.Mutex
	backlog *[]byte
	closed  bool
}

var backlogPool = sync.Pool{New: func() any { return new([]byte) }}

func newControlConn(conn *tls.Conn, fail func(error)) *controlConn {
	c := &controlConn{
		tls:        conn,
		keepalive:  conn.NetConn().(*keepalive.Conn),
		fail:       fail,
		wake:       make(chan struct{}, 1),
		writerDone: make(chan struct{}),
	}
	go c.writeLoop()
	return c
}

func (c *controlConn) sendNote(n wire.Note) { c.send(wire.RecordNote, n.Marshal()) }

// answer replies to the peer's request with the given id.
func (c *controlConn) answer(id uint64, a wire.Answer) { c.sendNote(wire.Note{ID: id, Answer: &a}) }

// sayGoodbye tells the peer why this end has ended the session.
func (c *controlConn) sayGoodbye(cause error) {
	reason := "it closed the connection"
	if !errors.Is(cause, errs.ErrClosed) {
		reason = "it ended the session: " + strings.TrimPrefix(cause.Error(), "peer lost: ")
	}
	c.sendNote(wire.Note{Goodbye: &reason})
}

func (c *controlConn) send(t wire.Record, parts ...[]byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return
	}
	if c.backlog == nil {
		c.backlog = backlogPool.Get().(*[]byte)
	}
	if len(*c.backlog) > maxBacklog {
		c.fail(errors.New("it does not read its control connection"))
		return
	}
	*c.backlog = wire.AppendRecord(*c.backlog, t, parts...)
	signal(c.wake)
}

// signal leaves a value in a channel that has room for one, unless one is there already.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (c *controlConn) writeLoop() {
	defer close(c.writerDone)
	for range c.wake {
		c.mu.Lock()
		out := c.backlog
		c.backlog = nil
		c.mu.Unlock()
		if out != nil {
			// The reader reports a failure, after it has read the peer's last notes.
			_, _ = c.tls.Write(*out)
			*out = (*out)[:0]
			backlogPool.Put(out)
		}
	}
}

// readNote returns the next note. It calls heard for each record, and delivers
// the records before the note to the side channels.
func (c *controlConn) readNote(heard func()) (wire.Note, error) {
	var buf []byte
	for {
		t, body, err := wire.ReadRecord(c.tls, buf)
		if err != nil {
			return wire.Note{}, err
		}
		heard()
		if t == wire.RecordNote {
			return wire.ParseNote(body)
		}
		if int(t) < len(c.channels) {
			if side := c.channels[t].Load(); side != nil && bytes.HasPrefix(body, side.prefix) {
				side.deliver(body[len(side.prefix):])
			}
		}
		buf = body
	}
}

func (c *controlConn) close() {
	c.mu.Lock()
	c.closed = true
	close(c.wake)
	c.mu.Unlock()
	_ = c.tls.SetWriteDeadline(time.Now().Add(closeTimeout))
	<-c.writerDone
	c.keepalive.Close()
}

// A sideChannel carries records of one type inside the control connection. A transport's own messages
// have its id as their prefix, so that late ones from a failed trial do not reach the next transport.
type sideChannel struct {
	conn    *controlConn
	record  wire.Record
	prefix  []byte
	deliver func([]byte)
}

func (c *sideChannel) Send(parts ...[]byte) {
	// The fixed capacity keeps the slice on the stack.
	prefixed := append(make([][]byte, 0, 4), c.prefix)
	c.conn.send(c.record, append(prefixed, parts...)...)
}

func (c *sideChannel) Fail(err error) { c.conn.fail(err) }

func (c *sideChannel) Start(deliver func([]byte)) {
	c.deliver = deliver
	c.conn.channels[c.record].Store(c)
}

func (c *sideChannel) Close() { c.conn.channels[c.record].CompareAndSwap(c, nil) }

// A tunnel is the side channel that carries the engine's traffic.
type tunnel struct{ sideChannel }

func (*tunnel) MaxMessage() int { return transport.MaxMessage }

func (t *tunnel) Send(msg *transport.Message) {
	t.conn.send(t.record, msg.Bytes)
	msg.Free()
}
