// Package keepalive shows a peer that a process lives while Go's scheduler runs none of its heartbeats.
//
// A goroutine that becomes ready waits for 10 ms behind each one that computes, so a thousand of those
// silence a session for longer than its timeout. A thread that needs no processor then sends tokens
// between the TLS records of the control connection. It cannot run the cipher, so each token is a
// secret of the session that has been derived beforehand, and is good once. A stopped process sends none.
package keepalive

import (
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/yonder-rdma/yonder/internal/sys"
)

const (
	// marker begins a token, and no TLS record.
	marker    = 0xFF
	tokenSize = 8
	// Tokens are derived a block at a time, and a sender keeps several blocks ready.
	blockTokens = 64
	readyTokens = 4 * blockTokens
	// recordHeader is the size of a TLS record's header, which ends in the length of its body.
	recordHeader = 5
)

var errForged = errors.New("a keep-alive token on the control connection is forged")

// A Conn lies between TLS and a socket. It adds this end's tokens, and takes out the peer's.
type Conn struct {
	net.Conn
	socket syscall.RawConn // nil if there is none, and then no token is sent

	// The reader's own.
	theirSecret []byte
	heard       func()
	expected    []byte // the rest of a block
	blocks      uint64 // that the peer has begun
	head        []byte // of a record or a token, so far
	headSpace   [1 + tokenSize]byte
	body        int // bytes that are left of a record

	// The writer's own.
	push  func(fd uintptr) bool
	errno syscall.Errno

	mu       sync.Mutex
	mySecret []byte
	started  bool
	out      output
}

// Wrap takes a connection on which nothing has been sent or received, and its socket or nil.
func Wrap(c net.Conn, socket syscall.RawConn) *Conn {
	k := &Conn{Conn: c, socket: socket}
	k.head, k.push = k.headSpace[:0], k.pushOnce
	return k
}

// Unread returns how many received bytes wait in the socket, or 0 if that cannot be told.
func (c *Conn) Unread() (n int) {
	if c.socket != nil {
		_ = c.socket.Control(func(fd uintptr) { n = sys.Unread(int(fd)) })
	}
	return n
}

// Expect has heard called for each of the peer's tokens. It must not run beside a Read.
func (c *Conn) Expect(secret []byte, heard func()) { c.theirSecret, c.heard = secret, heard }

// Start has a token sent whenever nothing has been for quietLooks intervals, until Close.
func (c *Conn) Start(secret []byte, interval time.Duration) {
	if c.socket == nil || !threadPossible {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.socket.Control(func(fd uintptr) { c.out.fd = fd }) != nil {
		return
	}
	c.mySecret, c.started, c.out.quiet = secret, true, quietLooks*interval
	c.refill()
	add(&c.out, interval)
}

// Refill replaces the tokens that have been sent. A process that never calls it runs out, and is lost after all.
func (c *Conn) Refill() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.started {
		c.refill()
	}
}

func (c *Conn) refill() {
	o := &c.out
	for made := o.made; made-atomic.LoadUint64(&o.used) <= readyTokens-blockTokens; made = o.made {
		copy(o.tokens[made%readyTokens*tokenSize:], block(c.mySecret, made/blockTokens))
		atomic.StoreUint64(&o.made, made+blockTokens)
	}
}

func block(secret []byte, number uint64) []byte {
	b, err := hkdf.Expand(sha256.New, secret, strconv.FormatUint(number, 10), blockTokens*tokenSize)
	if err != nil {
		panic(err) // The length is within HKDF's limit.
	}
	return b
}

// Close takes the socket from the thread, and then closes it.
func (c *Conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.started {
		c.started = false
		remove(&c.out)
	}
	return c.Conn.Close()
}

func (c *Conn) Read(b []byte) (int, error) {
	for {
		n, err := c.Conn.Read(b)
		n, authentic := c.strip(b[:n])
		if !authentic {
			return 0, errForged
		}
		if n > 0 || err != nil || len(b) == 0 {
			return n, err
		}
	}
}

// strip moves the bytes of records to the front of b, and checks the tokens between them.
func (c *Conn) strip(b []byte) (kept int, authentic bool) {
	for rest := b; len(rest) > 0; {
		if c.body > 0 {
			n := copy(b[kept:], rest[:min(c.body, len(rest))])
			c.body, kept, rest = c.body-n, kept+n, rest[n:]
			continue
		}
		c.head = append(c.head, rest[0])
		if c.head[0] != marker {
			b[kept] = rest[0]
			kept++
		}
		rest = rest[1:]
		switch {
		case c.head[0] != marker && len(c.head) == recordHeader:
			c.body, c.head = int(binary.BigEndian.Uint16(c.head[3:])), c.head[:0]
		case len(c.head) == 1+tokenSize:
			token := c.head[1:]
			c.head = c.head[:0]
			if !c.accept(token) {
				return 0, false
			}
		}
	}
	return kept, true
}

func (c *Conn) accept(token []byte) bool {
	if c.theirSecret == nil {
		return false
	}
	if len(c.expected) == 0 {
		c.expected = block(c.theirSecret, c.blocks)
		c.blocks++
	}
	if subtle.ConstantTimeCompare(token, c.expected[:tokenSize]) != 1 {
		return false
	}
	c.expected = c.expected[tokenSize:]
	c.heard()
	return true
}

// Write takes whole TLS records, from one goroutine at a time. If the socket takes only a part, the thread may send the rest.
func (c *Conn) Write(b []byte) (int, error) {
	if c.socket == nil {
		return c.Conn.Write(b)
	}
	for !c.out.begin(b) {
		sys.Yield()
	}
	err := c.socket.Write(c.push)
	if err == nil && c.errno != 0 {
		err = &net.OpError{Op: "write", Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: c.errno}
	}
	for {
		if sent, ok := c.out.end(); ok {
			return sent, err
		}
		sys.Yield()
	}
}

// pushOnce reports false if the socket is full.
func (c *Conn) pushOnce(fd uintptr) bool {
	for {
		errno, ok := c.out.push(fd)
		if ok {
			c.errno = errno
			return errno != syscall.EAGAIN
		}
		sys.Yield()
	}
}
