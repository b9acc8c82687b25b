package keepalive

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

var secret = bytes.Repeat([]byte{1}, 32)

func record(body []byte) []byte {
	return append([]byte{23, 3, 3, byte(len(body) >> 8), byte(len(body))}, body...)
}

func token(i int) []byte {
	return append([]byte{marker}, block(secret, uint64(i/blockTokens))[i%blockTokens*tokenSize:][:tokenSize]...)
}

// A scriptedConn can only be read.
type scriptedConn struct {
	net.Conn
	io.Reader
}

func (s scriptedConn) Read(b []byte) (int, error) { return s.Reader.Read(b) }

func TestOnlyTheNextTokenIsAccepted(t *testing.T) {
	records := record(token(0)) // Within a record it is data.
	flipped := token(1)
	flipped[tokenSize] ^= 1
	for name, c := range map[string]struct {
		second []byte
		want   error
	}{"next": {token(1), nil}, "replayed": {token(0), errForged}, "early": {token(2), errForged}, "changed": {flipped, errForged}} {
		for _, pieces := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader} {
			stream := slices.Concat(records, token(0), record(nil), c.second, records)
			conn := Wrap(scriptedConn{Reader: pieces(bytes.NewReader(stream[1:]))}, stream[:1])
			heard := 0
			conn.Expect(secret, func() { heard++ })
			got, err := io.ReadAll(conn)
			if err != c.want || err == nil && (heard != 2 || !bytes.Equal(got, slices.Concat(records, record(nil), records))) || err != nil && heard != 1 {
				t.Errorf("%s: heard %d tokens and read %x, with the error %v", name, heard, got, err)
			}
		}
	}
}

func connect(t *testing.T) (near, far *Conn) {
	l := assert.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer l.Close()
	wrap := func(c net.Conn, err error) *Conn {
		assert.OK(t, err)
		conn := Wrap(c, nil)
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	return wrap(net.Dial("tcp", l.Addr().String())), wrap(l.Accept())
}

func TestTokensNeverSplitARecord(t *testing.T) {
	if !threadEnabled {
		t.Skip("under the race detector nothing runs without a processor")
	}
	near, far := connect(t)
	var heard atomic.Int32
	far.Expect(secret, func() { heard.Add(1) })
	_ = near.Conn.(*net.TCPConn).SetWriteBuffer(4096) // So that many writes are partial.
	_ = far.Conn.(*net.TCPConn).SetReadBuffer(64 << 10)
	near.Start(secret, 20*time.Microsecond)
	source := bytes.Repeat([]byte{marker}, 40000)
	next := func(random *rand.Rand) []byte { return bytes.Repeat(record(source[:random.IntN(len(source))]), 8) }
	go func() {
		defer near.Close()
		written := 0
		for random := rand.New(rand.NewPCG(1, 1)); heard.Load() < 3*readyTokens; near.Refill() {
			if _, err := near.Write(next(random)); err != nil {
				t.Error(err)
				return
			}
			written++
			if written > 40 {
				time.Sleep(time.Millisecond)
			}
		}
	}()
	for random, records := rand.New(rand.NewPCG(1, 1)), 0; ; records++ {
		if records < 40 {
			time.Sleep(3 * time.Millisecond) // The writer gets stuck in the middle of a record.
		}
		want := next(random)
		got := make([]byte, len(want))
		if _, err := io.ReadFull(far, got); err == io.EOF {
			return
		} else if err != nil || !bytes.Equal(got, want) {
			t.Fatalf("after %d tokens a record came changed, with the error %v", heard.Load(), err)
		}
	}
}
