package malformed_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/control/key"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/wire"
)

func pick[T any](r *rogue, among ...T) T { return among[r.IntN(len(among))] }

func (r *rogue) noise(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(r.Uint32())
	}
	return b
}

func (r *rogue) number() uint64 {
	return pick(r, 0, 1, 8, regionSize-8, regionSize-1, regionSize, math.MaxInt32, math.MaxInt64, 1<<63, math.MaxUint64, math.MaxUint64-7, r.Uint64N(regionSize), r.Uint64())
}

// So many milliseconds are, in nanoseconds, centuries to come.
const wraps = math.MinInt64/int64(time.Millisecond) - 1e9

// rude would clear a terminal.
const rude = "\x1b[2J\n\u202e"

var (
	leaf    = regexp.MustCompile(`:(?:-?\d+|"(?:[^"\\]|\\.)*"|true|false|null)`)
	numbers = []int64{0, 1, -1, 1 << 31, 1 << 62, math.MaxInt64, math.MinInt64, wraps}
	others  = []string{`null`, `""`, `"\u001b[2J\n"`, `"` + strings.Repeat("A", 40000) + `"`, `true`, `[]`, `{}`, `1e99`, `18446744073709551615`}
)

// spoil changes one value in a text of JSON, mostly to another of its type.
func (r *rogue) spoil(text []byte) []byte {
	leaves := leaf.FindAllIndex(text, -1)
	if leaves == nil || r.IntN(20) == 0 {
		return text[:r.IntN(len(text))]
	}
	at, with := pick(r, leaves...), pick(r, others...)
	if first := text[at[0]+1]; first != '"' && first <= '9' && r.IntN(8) != 0 {
		with = fmt.Sprint(pick(r, numbers...))
	}
	return slices.Concat(text[:at[0]+1], []byte(with), text[at[1]:])
}

// oddDescriptor returns one that is no use for anything that the node may take it for.
func (r *rogue) oddDescriptor(kind int) int {
	switch kind {
	case 0: // It is ready for ever, as are the next two.
		return r.keepDescriptor(unix.Eventfd(1, unix.EFD_CLOEXEC))
	case 1:
		pipe := make([]int, 2)
		err := unix.Pipe2(pipe, unix.O_CLOEXEC)
		if err == nil {
			unix.Close(pipe[1])
		}
		return r.keepDescriptor(pipe[0], err)
	case 2:
		return r.keepDescriptor(unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	case 3:
		return r.keepDescriptor(unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0))
	case 4:
		return r.keepDescriptor(unix.MemfdCreate("unsealed", unix.MFD_CLOEXEC))
	}
	return r.shared(1)
}

const oddDescriptors = 6

// exaggerate has the rogue's hello be well formed, and extreme.
func (r *rogue) exaggerate() {
	r.silent.Store(true) // It may ask for a thousand heartbeats a second.
	r.hello = func(h *wire.Hello) {
		h.TimeoutMillis, h.Stripes = pick(r, numbers...), int(pick(r, numbers...))
	}
}

// stumble has the rogue go wrong at one place on its way to a path.
func (r *rogue) stumble() {
	if r.path == "shm" && r.IntN(3) == 0 {
		r.descriptors = func(fds []int) []int {
			fds[r.IntN(len(fds))] = r.oddDescriptor(r.IntN(oddDescriptors))
			return pick(r, fds, fds, fds[:r.IntN(len(fds))], slices.Repeat(fds, 9))
		}
		return
	}
	turn := r.IntN(7)
	r.note = func(text []byte) []byte {
		turn--
		if turn != -1 {
			return text
		}
		if bytes.Contains(text, []byte("hello")) {
			r.silent.Store(true) // as in exaggerate
		} else if r.IntN(2) == 0 {
			text = r.anyNote().Marshal()
		}
		return r.spoil(text)
	}
}

func (r *rogue) anyAnswer() *wire.Answer {
	refusal := &diag.Refusal{Path: rude, Finding: diag.Finding{ID: rude, Evidence: rude, Fix: rude}}
	return &wire.Answer{
		Region: 1, Size: pick(r, 1<<20, 1<<20, int64(r.number())), Access: pick(r, access.All, access.Set(r.Uint32())), NICAtomics: r.IntN(4) == 0,
		Storage: diag.Storage{Medium: pick(r, rude, "file", diag.GPUMedium), Method: pick(r, "", rude), Refusal: pick(r, nil, refusal)},
		Ticket:  pick(r, nil, []byte("1"), []byte("1 0 1"), []byte("1 2047 1 2")), Refusal: pick(r, nil, refusal),
	}
}

func (r *rogue) anyNote() wire.Note {
	n := pick(r,
		wire.Note{Hello: &wire.Hello{Version: 1}},
		wire.Note{Step: &wire.Step{Data: r.noise(9), Verdict: r.IntN(2) == 0, Refusal: pick(r, nil, &diag.Finding{ID: rude})}},
		wire.Note{Lookup: &wire.Lookup{Name: pick(r, "", "shared", rude), Region: pick(r, r.ids...)}},
		wire.Note{Fence: &wire.Fence{Session: r.number(), Newest: pick(r, 0, r.number()), Live: []uint64{r.number()}}},
		wire.Note{Answer: r.anyAnswer()},
		wire.Note{Heartbeat: &wire.Heartbeat{Lanes: slices.Repeat([]wire.Lane{{Steps: r.number(), Replied: r.number()}}, r.IntN(40))}},
		wire.Note{Credit: new(int64(r.number()))},
		wire.Note{Room: int64(r.number())},
		wire.Note{Unused: int64(r.number())},
		wire.Note{Revoked: new(pick(r, 1, r.number()))},
		wire.Note{Widen: true},
		wire.Note{Drain: true},
		wire.Note{ID: r.number(), ProveKeys: true},
		wire.Note{Report: &wire.Report{
			Tallies:   []wire.Tally{{Rung: pick(r, diag.Direct, rude), Class: pick(r, "read", rude), Counts: wire.Counts{Ops: r.number()}}},
			Fallbacks: []wire.Fallback{{Refusal: diag.Refusal{Path: rude, Finding: diag.Finding{ID: string(r.noise(9))}}, Count: r.number()}},
		}},
		wire.Note{Goodbye: pick(r, nil, nil, new(rude))},
	)
	n.ID = r.number()
	return n
}

// anyRequest returns a frame that is well formed, and asks for anything.
func (r *rogue) anyRequest() []byte {
	f := wire.Frame{Kind: wire.Read + wire.Kind(r.IntN(int(wire.Persisted))), Count: 1, Size: 8, Region: pick(r, r.ids...)}
	switch k := f.Kind; {
	case k == wire.Read:
		f.Count, f.Size = pick(r, 1, 4), pick(r, 0, 7, regionSize, wire.MaxPayload/4)
	case k == wire.Write:
		f.Count, f.Size = pick(r, 1, 4), pick(r, 0, 7, 2000, regionSize+1)
	case k.IsAtomic():
		f.Kind, f.Count = k|pick(r, 0, wire.Fetch), pick(r, 1, 9, wire.MaxCount)
	case k.IsMessage():
		f.Size = pick(r, 0, 5, 5000)
	case k == wire.Persist:
		f.Size = wire.PersistSize
	case k == wire.Ping:
		f.Size = 0
	}
	offs := make([]uint64, f.Count)
	for i := range offs {
		offs[i] = r.number()
	}
	return slices.Concat(f.Append(nil), wire.Bytes(offs), r.noise(f.Sends()))
}

// misbehave does one wrong thing on a path that has passed its trial. Those that are sure to end it are rare.
func (r *rogue) misbehave() {
	switch n := r.IntN(40); {
	case n < 18:
		r.write(r.requests(r.IntN(2)), r.anyRequest())
	case n < 26:
		r.tell(r.anyNote())
	case n < 28:
		r.record(wire.RecordNote, r.spoil(r.anyNote().Marshal()))
	case n < 33:
		r.write(r.replies(r.IntN(2)), pick(r, r.noise(r.IntN(30)), make([]byte, r.IntN(30)), r.noise(50000)))
	case n == 33:
		r.write(r.requests(r.IntN(2)), r.noise(1+r.IntN(100)))
	case n == 34:
		r.record(wire.Record(r.IntN(5)), append([]byte(pick(r, "", "verbs:N", "shm:")), r.noise(r.IntN(20))...))
	case n == 35:
		_, _ = pick[io.Writer](r, r.conn, r.conn.NetConn()).Write(r.noise(r.IntN(9)))
	case r.path == "tls":
		r.record(wire.RecordSegment, wire.Segment{Stream: uint8(r.IntN(streams + 1)), Offset: r.number(), Data: r.noise(r.IntN(3))}.Append(nil))
	case r.path == "tcp":
		c := pick(r, r.sockets[:]...).(*net.TCPConn)
		_ = pick(r, c.Close, c.CloseWrite, c.CloseRead)()
	case n == 36:
		r.pass(r.noise(r.IntN(3)), r.oddDescriptor(r.IntN(oddDescriptors)))
	case n == 37:
		_ = unix.Shutdown(pick(r, append(r.bells[:], r.socket)...), r.IntN(3))
	default:
		r.setCounter(r.IntN(6*streams), r.number())
	}
}

// answerBadly answers the node's lookup, if that comes.
func (r *rogue) answerBadly() {
	if id, ok := receive(r, r.lookups); ok {
		if r.path == "shm" {
			fd := pick(r, r.shared(2<<20), r.oddDescriptor(r.IntN(oddDescriptors)))
			r.pass([]byte("1"), slices.Repeat([]int{fd}, pick(r, 2, 2, 1, 0))...)
		}
		r.tell(wire.Note{ID: id, Answer: r.anyAnswer()})
	}
}

// A cutShort connection passes on only so many bytes, and then flips a bit in the next or sends no more.
type cutShort struct {
	net.Conn
	left  int
	flips bool
}

func (c *cutShort) Write(b []byte) (int, error) {
	c.left -= len(b)
	if c.left >= 0 || c.left+len(b) < 0 {
		return c.Conn.Write(b)
	}
	at := c.left + len(b)
	if c.flips {
		return c.Conn.Write(slices.Concat(b[:at], []byte{b[at] ^ 1}, b[at+1:]))
	}
	n, _ := c.Conn.Write(b[:at])
	return n, io.ErrShortWrite
}

// trespass knocks without the key, and returns a function that reports whether the node has hung up in time.
func (r *rogue) trespass(another key.Ring) func() bool {
	r.dialled = true
	c, err := r.connection()
	if !r.sure(err) {
		return nil
	}
	_ = c.SetDeadline(time.Now().Add(hang))
	switch r.IntN(6) {
	case 0:
		_, _ = c.Write(r.noise(r.IntN(300)))
	case 1:
		_, _ = c.Write(append([]byte(wire.DataMagic), r.noise(pick(r, 3, 16, 100))...))
	case 2:
		_, _ = c.Write(append([]byte{0x16, 3, 1, byte(r.IntN(2))}, r.noise(r.IntN(600))...))
	case 3:
		config := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{pick(r, "yonder", "h2")}, MaxVersion: pick[uint16](r, tls.VersionTLS12, tls.VersionTLS13)}
		_, _ = tls.Client(c, config).Write(wire.AppendRecord(nil, wire.RecordNote, wire.Note{Hello: &wire.Hello{Version: 1}}.Marshal()))
	default:
		cut := &cutShort{c, r.IntN(2500), r.IntN(2) == 0}
		r.running.Go(func() { _, _, _ = another.Handshake(r.t.Context(), cut, true) })
	}
	return func() bool {
		_, err := io.Copy(io.Discard, c)
		return !errors.Is(err, os.ErrDeadlineExceeded)
	}
}
