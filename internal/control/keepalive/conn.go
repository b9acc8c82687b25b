// Package keepalive shows a peer that this process is alive while Go's scheduler is too busy to send heartbeats.
//
// A goroutine that becomes ready waits 10 ms behind each goroutine that computes, so a thousand of those
// silence a session for longer than its timeout. A thread that needs no Go processor then sends tokens
// between the TLS records of the control connection. That thread cannot run the cipher, so each token is
// derived beforehand from a secret of the session, and is valid once. A stopped process sends none.
package keepalive

import (
	"bytes"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/yonder-rdma/yonder/internal/sys"
)

const (
	// marker begins a token. No TLS record begins with this byte.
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

	in input

	// Only Write uses these.
	push  func(fd uintptr) bool // reports false if the socket is full; made once, so that Write does not allocate
	errno syscall.Errno

	mu     sync.Mutex
	secret []byte // set from Start until Close
	out    output
}

// An input checks and removes the peer's tokens. Only Read uses it.
type input struct {
	source   io.Reader
	secret   []byte
	heard    func()
	expected []byte // the tokens that are left of the current block
	blocks   uint64 // how many blocks the peer has begun
	head     []byte // the part of a record's header, or of a token, that has arrived
	body     int    // bytes that are left of the current record
}

// Wrap takes a connection on which nothing has been sent, and the bytes that have been read from it so far.
func Wrap(c net.Conn, read []byte) *Conn {
	k := &Conn{Conn: c}
	if socket, ok := c.(syscall.Conn); ok {
		k.socket, _ = socket.SyscallConn()
	}
	k.in.source = io.MultiReader(bytes.NewReader(read), c)
	k.push = func(fd uintptr) bool {
		k.errno = k.out.push(fd)
		return k.errno != syscall.EAGAIN
	}
	return k
}

// Unread returns how many received bytes wait in the socket, or 0 if that cannot be told.
func (c *Conn) Unread() (n int) {
	if c.socket != nil {
		_ = c.socket.Control(func(fd uintptr) { n = sys.Unread(int(fd)) })
	}
	return n
}

// Expect arranges for heard to be called for each of the peer's tokens. It must not run during a Read.
func (c *Conn) Expect(secret []byte, heard func()) {
	c.in.secret = secret
	c.in.heard = heard
}

// Start sends a token whenever nothing has been sent for quietIntervals intervals, until Close.
func (c *Conn) Start(secret []byte, interval time.Duration) {
	if c.socket == nil || !threadEnabled {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.socket.Control(func(fd uintptr) { c.out.fd = fd }) != nil {
		return
	}
	c.secret = secret
	c.out.quiet = quietIntervals * interval
	c.refill()
	add(&c.out, interval)
}

// Refill replaces the tokens that have been sent. A process that never gets to call it runs out of tokens, and its peer then gives it up.
func (c *Conn) Refill() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.secret != nil {
		c.refill()
	}
}

func (c *Conn) refill() {
	o := &c.out
	for o.derived-atomic.LoadUint64(&o.used) <= readyTokens-blockTokens {
		copy(o.tokens[o.derived%readyTokens*tokenSize:], block(c.secret, o.derived/blockTokens))
		atomic.StoreUint64(&o.derived, o.derived+blockTokens)
	}
}

// block derives the tokens of one block.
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
	if c.secret != nil {
		c.secret = nil
		remove(&c.out)
	}
	return c.Conn.Close()
}

func (c *Conn) Read(b []byte) (int, error) {
	for {
		n, err := c.in.source.Read(b)
		n, authentic := c.in.strip(b[:n])
		if !authentic {
			return 0, errForged
		}
		if n > 0 || err != nil || len(b) == 0 {
			return n, err
		}
	}
}

// strip moves the bytes of records to the front of b, and checks the tokens between them.
func (in *input) strip(b []byte) (kept int, authentic bool) {
	for rest := b; len(rest) > 0; {
		if in.body > 0 {
			n := copy(b[kept:], rest[:min(in.body, len(rest))])
			in.body -= n
			kept += n
			rest = rest[n:]
			continue
		}
		in.head = append(in.head, rest[0])
		if in.head[0] != marker {
			b[kept] = rest[0]
			kept++
		}
		rest = rest[1:]
		switch {
		case in.head[0] != marker && len(in.head) == recordHeader:
			in.body = int(binary.BigEndian.Uint16(in.head[3:]))
			in.head = in.head[:0]
		case len(in.head) == 1+tokenSize:
			token := in.head[1:]
			in.head = in.head[:0]
			if !in.accept(token) {
				return 0, false
			}
		}
	}
	return kept, true
}

// accept reports whether a token is the next that the peer must send.
func (in *input) accept(token []byte) bool {
	if in.secret == nil {
		return false
	}
	if len(in.expected) == 0 {
		in.expected = block(in.secret, in.blocks)
		in.blocks++
	}
	if subtle.ConstantTimeCompare(token, in.expected[:tokenSize]) != 1 {
		return false
	}
	in.expected = in.expected[tokenSize:]
	in.heard()
	return true
}

// Write takes whole TLS records, from one goroutine at a time. If the socket takes only a part, the thread may send the rest.
func (c *Conn) Write(b []byte) (int, error) {
	if c.socket == nil {
		return c.Conn.Write(b)
	}
	c.out.begin(b)
	err := c.socket.Write(c.push)
	if err == nil && c.errno != 0 {
		err = &net.OpError{Op: "write", Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: c.errno}
	}
	return c.out.end(), err
}
