package malformed_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/control/key"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A rogue is a peer with the key. It speaks docs/protocol.md by itself, as far as it cares to.
type rogue struct {
	*mathrand.Rand
	*scene
	path     string
	dialled  bool
	listener net.Listener // that it was dialled on
	identity key.Identity
	// Each of these may change what it would have sent.
	hello       func(*wire.Hello)
	note        func(text []byte) []byte
	descriptors func(fds []int) []int

	conn    *tls.Conn
	steps   chan wire.Step
	answers chan wire.Answer
	lookups chan uint64
	gone    chan struct{} // the node has hung up
	silent  atomic.Bool   // it sends no heartbeats
	deaf    atomic.Bool   // it answers no fences

	sent    [streams]uint64
	sockets [streams]net.Conn
	segment []byte
	socket  int
	bells   [streams]int

	running sync.WaitGroup
	cleanup []func()
}

// The shape of every path, and of shared rings.
const streams, counters, counterSize, ringSize = 4, 64 << 10, 128, 256 << 10

func (s *scene) newRogue(seed uint64, path string) *rogue {
	r := &rogue{
		Rand: mathrand.New(mathrand.NewPCG(seed, 0)), scene: s, path: path, identity: key.NewIdentity(),
		hello: func(*wire.Hello) {}, note: bytes.Clone, descriptors: func(fds []int) []int { return fds },
		steps: make(chan wire.Step, 16), answers: make(chan wire.Answer, 16), lookups: make(chan uint64, 16), gone: make(chan struct{}),
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rogues = append(s.rogues, r)
	return r
}

func (r *rogue) close() {
	for _, f := range r.cleanup {
		f()
	}
	r.cleanup = nil
	r.running.Wait()
}

func (r *rogue) keep(c io.Closer) { r.cleanup = append(r.cleanup, func() { c.Close() }) }

func (r *rogue) keepDescriptor(fd int, err error) int {
	if r.sure(err) {
		r.cleanup = append(r.cleanup, func() { unix.Close(fd) })
	}
	return fd
}

// connection makes one with the node, in the direction of the first.
func (r *rogue) connection() (c net.Conn, err error) {
	if r.dialled {
		c, err = net.Dial("tcp", r.node.Addr())
	} else {
		_ = r.listener.(*net.TCPListener).SetDeadline(time.Now().Add(timeout))
		c, err = r.listener.Accept()
	}
	if err == nil {
		r.keep(c)
	}
	return c, err
}

// dial and await report whether the node has kept the path.
func (r *rogue) dial() bool {
	r.dialled = true
	return r.greet() && r.try()
}

func (r *rogue) await(dial func(addr string)) bool {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if !r.sure(err) {
		return false
	}
	r.listener = l
	r.keep(l)
	dial(l.Addr().String())
	return r.greet() && r.try()
}

func (r *rogue) greet() bool {
	c, err := r.connection()
	if err != nil {
		return false
	}
	conn, _, err := r.keys.Handshake(context.Background(), c, r.dialled)
	if err != nil {
		return false
	}
	r.conn = conn
	h := &wire.Hello{
		Version: wire.Version, Plaintext: true, Paths: []string{r.path}, TimeoutMillis: timeout.Milliseconds(), Stripes: 2,
		Node: r.identity.ID(), Proof: r.identity.Prove(conn, r.dialled),
	}
	if r.path != "shm" {
		h.Paths = []string{"verbs", r.path}
	}
	r.hello(h)
	r.tell(wire.Note{Hello: h})
	r.running.Go(r.listen)
	r.running.Go(func() {
		for !r.hungUpWithin(timeout / 5) {
			if !r.silent.Load() {
				r.record(wire.RecordNote, wire.Note{Heartbeat: &wire.Heartbeat{}}.Marshal())
			}
		}
	})
	return true
}

func (r *rogue) hungUpWithin(d time.Duration) bool {
	select {
	case <-r.gone:
		return true
	case <-time.After(d):
		return false
	}
}

func offer[T any](to chan T, v T) {
	select {
	case to <- v:
	default:
	}
}

func (r *rogue) listen() {
	defer close(r.gone)
	for {
		kind, body, err := wire.ReadRecord(r.conn, nil)
		if err != nil {
			return
		}
		switch n, _ := wire.ParseNote(body); {
		case kind != wire.RecordNote:
		case n.Step != nil:
			offer(r.steps, *n.Step)
		case n.Answer != nil:
			offer(r.answers, *n.Answer)
		case n.Lookup != nil:
			offer(r.lookups, n.ID)
		case n.Fence != nil && !r.deaf.Load():
			r.record(wire.RecordNote, wire.Note{ID: n.ID, Answer: &wire.Answer{}}.Marshal())
		}
	}
}

func (r *rogue) record(kind wire.Record, body []byte) {
	_, _ = r.conn.Write(wire.AppendRecord(nil, kind, body))
}

func (r *rogue) tell(n wire.Note) { r.record(wire.RecordNote, r.note(n.Marshal())) }

// receive waits for a word from the node, which may be waiting for one that was spoilt.
func receive[T any](r *rogue, from chan T) (v T, ok bool) {
	select {
	case v = <-from:
		return v, true
	case <-r.gone:
	case <-time.After(r.patience):
	}
	return v, false
}

func (r *rogue) swap(data []byte) ([]byte, bool) {
	r.tell(wire.Note{Step: &wire.Step{Data: data}})
	theirs, ok := receive(r, r.steps)
	return theirs.Data, ok && !theirs.Verdict
}

func (r *rogue) agree() bool {
	r.tell(wire.Note{Step: &wire.Step{Verdict: true}})
	theirs, ok := receive(r, r.steps)
	return ok && theirs.Verdict && theirs.Refusal == nil
}

func (r *rogue) secret(label string) []byte { return key.Secret(r.conn, label) }

// try takes the node through the trial. With no device, that of verbs ends at its first verdict.
func (r *rogue) try() bool {
	if r.path != "shm" && r.agree() || r.path == "tcp" && !r.connectSockets() || r.path == "shm" && !r.connectRings() || !r.agree() {
		return false
	}
	for lane := range streams / 2 {
		r.write(r.replies(lane), make([]byte, wire.TrailerSize(1))) // to its pings
	}
	pinged := r.agree()
	return pinged && r.agree()
}

// requests and replies return the stream of a lane that carries the rogue's.
func (r *rogue) requests(lane int) int { return (r.replies(lane) + streams/2) % streams }

func (r *rogue) replies(lane int) int {
	if r.dialled {
		return streams/2 + lane
	}
	return lane
}

func (r *rogue) connectSockets() bool {
	if _, ok := r.swap(nil); !ok {
		return false
	}
	for i := range streams {
		c, err := r.connection()
		if err != nil {
			return false
		}
		theirs := make([]byte, 20)
		if r.dialled {
			theirs = theirs[:16]
			_, _ = c.Write(append([]byte(wire.DataMagic), r.secret(fmt.Sprint("data ", i))[:16]...))
		}
		_ = c.SetDeadline(time.Now().Add(timeout))
		if _, err := io.ReadFull(c, theirs); err != nil {
			return false
		}
		for i := range streams {
			if secret := r.secret(fmt.Sprint("data ", i)); bytes.HasSuffix(theirs, secret[:16]) {
				_, _ = c.Write(secret[16:])
				r.sockets[i] = c
			} else if bytes.Equal(theirs, secret[16:]) {
				r.sockets[i] = c
			}
		}
	}
	_, ok := r.swap(nil)
	return ok
}

func (r *rogue) connectRings() bool {
	const kind = unix.SOCK_SEQPACKET | unix.SOCK_CLOEXEC | unix.SOCK_NONBLOCK
	var where struct {
		Socket string `json:"socket"`
	}
	r.socket = r.keepDescriptor(unix.Socket(unix.AF_UNIX, kind, 0))
	if !r.dialled {
		where.Socket = rand.Text()
		text, _ := json.Marshal(where)
		r.sure(unix.Bind(r.socket, &unix.SockaddrUnix{Name: "@yonder-" + where.Socket}))
		r.sure(unix.Listen(r.socket, 1))
		r.swap(r.note(text))
		if _, ok := r.swap(nil); !ok {
			return false
		}
		socket, _, err := unix.Accept4(r.socket, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		if err != nil {
			return false
		}
		r.socket = r.keepDescriptor(socket, nil)
		control := make([]byte, 128)
		_, n, _, _, _ := unix.Recvmsg(r.socket, make([]byte, 32), control, unix.MSG_CMSG_CLOEXEC)
		parts, _ := unix.ParseSocketControlMessage(control[:n])
		if len(parts) == 0 {
			return false
		}
		fds, _ := unix.ParseUnixRights(&parts[0])
		for _, fd := range fds {
			r.keepDescriptor(fd, nil)
		}
		copy(r.bells[:], fds[1:])
		return r.mapRings(fds[0])
	}
	text, ok := r.swap(nil)
	if !ok || json.Unmarshal(text, &where) != nil || unix.Connect(r.socket, &unix.SockaddrUnix{Name: "@yonder-" + where.Socket}) != nil {
		return false
	}
	fds := []int{r.shared(counters + 2*streams*ringSize)}
	for i := range r.bells {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		r.bells[i], fds = r.keepDescriptor(pair[0], err), append(fds, r.keepDescriptor(pair[1], err))
	}
	mapped := r.mapRings(fds[0])
	r.pass(r.secret("shm"), r.descriptors(fds)...)
	_, ok = r.swap(nil)
	return ok && mapped
}

// shared returns a memfd that is sealed as it should be.
func (r *rogue) shared(size int) int {
	f, err := memory.NewShared(size)
	if !r.sure(err) {
		return -1
	}
	r.keep(f)
	return int(f.Fd())
}

func (r *rogue) mapRings(fd int) bool {
	m, err := memory.MapShared(fd, counters+2*streams*ringSize, true)
	if r.sure(err) {
		r.segment, r.cleanup = m.Bytes, append(r.cleanup, m.Free)
	}
	return err == nil
}

func (r *rogue) pass(msg []byte, fds ...int) {
	_ = unix.Sendmsg(r.socket, msg, unix.UnixRights(fds...), nil, unix.MSG_NOSIGNAL)
}

// write puts bytes on a stream, whether or not it has room. The rogue reads none.
func (r *rogue) write(stream int, b []byte) {
	switch r.path {
	case "tls":
		r.record(wire.RecordSegment, wire.Segment{Stream: uint8(stream), Offset: r.sent[stream], Data: b}.Append(nil))
	case "tcp":
		_ = r.sockets[stream].SetDeadline(time.Now().Add(10 * time.Millisecond))
		_, _ = r.sockets[stream].Write(b)
	case "shm":
		ring := 2*stream + 1
		if r.dialled {
			ring--
		}
		memops.Gather(r.segment[counters+ring*ringSize:][:ringSize], r.sent[stream], [][]byte{b}, len(b))
		r.setCounter(3*ring, r.sent[stream]+uint64(len(b)))
	}
	r.sent[stream] += uint64(len(b))
}

// setCounter stores to one of the three that each ring has, and rings its bell.
func (r *rogue) setCounter(i int, value uint64) {
	atomic.StoreUint64(memops.Word(r.segment, int64(i*counterSize)), value)
	_ = unix.Sendmsg(r.bells[i/6], []byte{1}, nil, nil, unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
}
