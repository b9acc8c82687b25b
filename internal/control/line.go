package control

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/yonder-rdma/yonder/internal/control/keepalive"
	"github.com/yonder-rdma/yonder/internal/sys"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	// maxBacklog is more than the windows and the limit on lookups allow a peer that reads to be owed.
	maxBacklog = 16 << 20
	// farewell is how long a closing line tries to send what it still holds.
	farewell = 100 * time.Millisecond
)

// A line is the control connection. Sending never blocks, so that neither the
// reader nor a caller can be held up by a peer that has stopped.
type line struct {
	conn      *tls.Conn
	keepalive *keepalive.Conn // beneath conn
	fail      func(error)
	bell      chan struct{}
	flushed   chan struct{}

	mu      sync.Mutex
	backlog *[]byte
	closed  bool
	deliver func([]byte) // segments, while a tunnel is open
	aside   *aside       // that is open, or nil
}

var spareBacklogs = sync.Pool{New: func() any { return new([]byte) }}

func newLine(conn *tls.Conn, fail func(error)) *line {
	l := &line{conn: conn, fail: fail, bell: make(chan struct{}, 1), flushed: make(chan struct{})}
	l.keepalive = conn.NetConn().(*keepalive.Conn)
	go l.write()
	return l
}

func (l *line) note(n wire.Note) { l.send(wire.RecordNote, n.Marshal()) }

func (l *line) send(t wire.Record, parts ...[]byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	if l.backlog == nil {
		l.backlog = spareBacklogs.Get().(*[]byte)
	}
	if len(*l.backlog) > maxBacklog {
		l.fail(errors.New("it does not read its control connection"))
		return
	}
	*l.backlog = wire.AppendRecord(*l.backlog, t, parts...)
	select {
	case l.bell <- struct{}{}:
	default:
	}
}

func (l *line) write() {
	defer close(l.flushed)
	for range l.bell {
		l.mu.Lock()
		out := l.backlog
		l.backlog = nil
		l.mu.Unlock()
		if out != nil {
			// A failure is for the reader to report, once it has read the peer's last words.
			_, _ = l.conn.Write(*out)
			*out = (*out)[:0]
			spareBacklogs.Put(out)
		}
	}
}

// next returns the next note. It calls heard for each record, and passes on those that are no notes.
func (l *line) next(heard func()) (wire.Note, error) {
	var buf []byte
	for {
		t, body, err := wire.ReadRecord(l.conn, buf)
		if err != nil {
			return wire.Note{}, err
		}
		heard()
		buf = body
		switch t {
		case wire.RecordNote:
			return wire.ParseNote(body)
		case wire.RecordSegment:
			l.mu.Lock()
			deliver := l.deliver
			l.mu.Unlock()
			if deliver != nil {
				deliver(body)
			}
		case wire.RecordAside:
			l.mu.Lock()
			a := l.aside
			l.mu.Unlock()
			if a != nil && bytes.HasPrefix(body, a.prefix) {
				a.deliver(body[len(a.prefix):])
			}
		}
	}
}

func (l *line) close() {
	l.mu.Lock()
	l.closed = true
	close(l.bell)
	l.mu.Unlock()
	_ = l.conn.SetWriteDeadline(time.Now().Add(farewell))
	<-l.flushed
	l.conn.NetConn().Close()
}

// unread returns how many bytes wait in the socket for the reader, or 0 if that cannot be told.
func (l *line) unread() (n int) {
	if socket := socketOf(l.conn.NetConn()); socket != nil {
		_ = socket.Control(func(fd uintptr) { n = sys.Unread(int(fd)) })
	}
	return n
}

// socketOf returns nil for a connection that is no socket.
func socketOf(c net.Conn) syscall.RawConn {
	switch c := c.(type) {
	case *rewound:
		return socketOf(c.Conn)
	case syscall.Conn:
		socket, _ := c.SyscallConn()
		return socket
	}
	return nil
}

// A tunnel is a channel of messages within the line.
type tunnel struct{ *line }

func (tunnel) MaxMessage() int { return transport.MaxMessage }
func (t tunnel) Close()        { t.Start(nil) }

func (t tunnel) Send(msg *transport.Message) {
	t.send(wire.RecordSegment, msg.Bytes)
	msg.Free()
}

func (t tunnel) Start(deliver func([]byte)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.deliver = deliver
}

// An aside is a transport's own messages within the line. The prefix keeps one
// that has failed its trial from reaching the next.
type aside struct {
	line    *line
	prefix  []byte
	deliver func([]byte)
}

func (a *aside) Send(parts ...[]byte) {
	a.line.send(wire.RecordAside, append(append(make([][]byte, 0, 4), a.prefix), parts...)...)
}
func (a *aside) Fail(err error) { a.line.fail(err) }

func (a *aside) Start(deliver func([]byte)) {
	a.line.mu.Lock()
	defer a.line.mu.Unlock()
	a.deliver, a.line.aside = deliver, a
}

func (a *aside) Close() {
	a.line.mu.Lock()
	defer a.line.mu.Unlock()
	if a.line.aside == a {
		a.line.aside = nil
	}
}
