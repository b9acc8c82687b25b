package control

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// maxPending limits connections that have proved nothing yet. Past it the
// oldest is dropped, so that silent strangers cannot keep a real peer out.
const maxPending = 512

// minPending is the least that a lack of descriptors lowers that to. It has room for one peer's data connections.
const minPending = 8

// tlsHandshake is the first byte of any TLS connection.
const tlsHandshake = 0x16

// A token is half of a data connection's secret. The dialler sends one half
// and the other end answers with the other.
type token [16]byte

// A claim awaits one data connection.
type claim struct {
	proof token
	conn  net.Conn
}

// A port is the state of the one listening socket.
type port struct {
	mu      sync.Mutex
	pending list.List
	room    int // replaces maxPending from when descriptors run out until none is pending; otherwise 0
	claims  map[token]*claim
}

// Listen accepts peers and their data connections on l, until Shutdown or Close.
func (e *Endpoint) Listen(l net.Listener) {
	e.spawn(func() {
		<-e.admitting.Done()
		l.Close()
	})
	e.spawn(func() {
		for failing := false; ; {
			c, err := l.Accept()
			switch {
			case errors.Is(err, net.ErrClosed):
				return
			case err != nil: // Most often, descriptors have run out for now.
				if !failing {
					e.Log.Warn("cannot accept a connection", "cause", err)
				}
				if !e.port.shrink() {
					time.Sleep(20 * time.Millisecond)
				}
			default:
				if proved := e.port.hold(c); !e.spawn(func() { e.greet(c, proved) }) {
					c.Close()
				}
			}
			failing = err != nil
		}
	})
}

// hold counts c as pending until the returned function is called.
func (p *port) hold(c net.Conn) (proved func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pending.Len() == 0 {
		p.room = 0
	}
	p.dropOldest(cmp.Or(p.room, maxPending) - 1)
	entry := p.pending.PushBack(c)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.pending.Remove(entry)
	}
}

// shrink drops the older half of the pending connections, and reports whether that has freed a descriptor.
func (p *port) shrink() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := p.pending.Len()
	p.room = max(n/2, minPending)
	p.dropOldest(n / 2)
	return n > 0
}

// dropOldest closes all but the newest pending connections. The caller holds the lock.
func (p *port) dropOldest(keep int) {
	for p.pending.Len() > keep {
		p.pending.Remove(p.pending.Front()).(net.Conn).Close()
	}
}

// greet tells by its first bytes what a connection is for.
func (e *Endpoint) greet(c net.Conn, proved func()) {
	defer proved()
	unwatch := context.AfterFunc(e.ctx, func() { c.Close() })
	_ = c.SetDeadline(time.Now().Add(e.Timeout))
	opening := make([]byte, len(wire.DataMagic)+len(token{}))
	_, err := io.ReadFull(c, opening[:1])
	if err == nil && opening[0] == wire.DataMagic[0] {
		_, err = io.ReadFull(c, opening[1:])
	}
	unwatch()
	switch magic, secret := opening[:len(wire.DataMagic)], opening[len(wire.DataMagic):]; {
	case err == nil && opening[0] == tlsHandshake:
		e.newSession(c.RemoteAddr().String(), false).run(&rewound{c, opening[:1]}, proved)
	case err == nil && string(magic) == wire.DataMagic && e.port.redeem(token(secret), c, proved):
	default:
		e.Log.Debug("turned a stranger away", "from", c.RemoteAddr().String())
		c.Close()
	}
}

// A rewound connection gives the bytes that were read from it once more.
type rewound struct {
	net.Conn
	read []byte
}

func (r *rewound) Read(b []byte) (int, error) {
	if len(r.read) == 0 {
		return r.Conn.Read(b)
	}
	n := copy(b, r.read)
	r.read = r.read[n:]
	return n, nil
}

// expect lets one connection in that presents t.
func (p *port) expect(t, proof token) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.claims == nil {
		p.claims = map[token]*claim{}
	}
	p.claims[t] = &claim{proof: proof}
}

// redeem gives c to the session that expects it, if there is one.
func (p *port) redeem(t token, c net.Conn, proved func()) bool {
	p.mu.Lock()
	claim := p.claims[t]
	first := claim != nil && claim.conn == nil
	if first {
		claim.conn = c
	}
	p.mu.Unlock()
	if first {
		proved()
		_ = c.SetDeadline(time.Time{})
		_, _ = c.Write(claim.proof[:])
	}
	return first
}

// collect ends an expect, and returns the connection if it came.
func (p *port) collect(t token) net.Conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.claims[t].conn
	delete(p.claims, t)
	return c
}
