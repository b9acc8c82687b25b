package tcp

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire/aead"
)

// read is Read for a test to which an incomplete record is no failure.
func read(t *testing.T, s *encryptedStream, bufs ...[]byte) int {
	t.Helper()
	n, err := s.Read(bufs)
	if err != transport.ErrIncomplete {
		assert.OK(t, err)
	}
	return n
}

func write(t *testing.T, s *encryptedStream, bufs ...[]byte) int {
	t.Helper()
	return assert.Must(s.Write(bufs))(t)
}

// encryptedPair returns two streams whose sockets hold less than a record.
func encryptedPair(t *testing.T) (near, far *encryptedStream) {
	fds := assert.Must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0))(t)
	end := func(fd int, send, receive string) *encryptedStream {
		assert.OK(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 8<<10))
		ciphers := assert.Must(aead.New([]byte(send), []byte(receive)))(t)
		s := &encryptedStream{socket: &stream{fd: fd}, ciphers: ciphers}
		t.Cleanup(s.Close)
		return s
	}
	return end(fds[0], "one way", "the other"), end(fds[1], "the other", "one way")
}

// cut splits the start of b into buffers of all sizes.
func cut(r *rand.Rand, b []byte) (bufs [][]byte) {
	for count := 1 + r.IntN(100); count > 0 && len(b) > 0; count-- {
		n := min(1+r.IntN(1<<r.IntN(18)), len(b))
		bufs = append(bufs, b[:n])
		b = b[n:]
	}
	return bufs
}

func TestBytesArriveInOrderHoweverTheyAreCut(t *testing.T) {
	for seed := range long.Choose[uint64](4, 20) {
		r := rand.New(rand.NewPCG(seed, 0))
		src, dst := make([]byte, 1<<20), make([]byte, 1<<20)
		_, _ = rand.NewChaCha8([32]byte{byte(seed)}).Read(src)
		near, far := encryptedPair(t)
		for sent, got, steps := 0, 0, 0; got < len(dst); steps++ {
			switch {
			case steps > 1e6:
				t.Fatalf("seed %d: it is stuck at %d of %d bytes", seed, got, sent)
			case r.IntN(2) == 0:
				got += read(t, far, cut(r, dst[got:])...)
			case sent < len(src):
				sent += write(t, near, cut(r, src[sent:])...)
			default: // A writer that has finished only waits for replies.
				read(t, near, []byte{0})
			}
		}
		if !bytes.Equal(dst, src) {
			t.Fatalf("seed %d: the bytes differ", seed)
		}
		if near.out != nil || far.in != nil {
			t.Fatalf("seed %d: an idle stream keeps a buffer", seed)
		}
	}
}

func TestABufferThatIsNotMappedFailsByItself(t *testing.T) {
	hole := assert.Must(unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON))(t)
	defer unix.Munmap(hole)
	for _, size := range []int{100, 4096} {
		near, far := encryptedPair(t)
		first, second := []byte("before"), []byte("after.")
		got := [][]byte{make([]byte, 6), make([]byte, 6)}
		for _, c := range []struct {
			move        func([][]byte) (int, error)
			first, next []byte
		}{{near.Write, first, second}, {far.Read, got[0], got[1]}} {
			n, err := c.move([][]byte{c.first, hole[:size], c.next})
			if n != 6 || err != nil {
				t.Fatalf("up to the hole: %d, %v", n, err)
			}
			if n, err = c.move([][]byte{hole[:size], c.next}); n != 0 || err != transport.ErrFault {
				t.Fatalf("at the hole: %d, %v", n, err)
			}
			assert.Must(c.move([][]byte{c.next}))(t)
		}
		assert.Equal(t, "what arrived", string(slices.Concat(got...)), "beforeafter.")
	}
}

// A signallingJob sends on its channel whenever it is stepped.
type signallingJob chan struct{}

func (b signallingJob) Step(int) progress.Status {
	b <- struct{}{}
	return progress.Idle
}

func (signallingJob) Sleep() {}

func TestAWaitForRepliesEndsForWhatTheStreamItselfHolds(t *testing.T) {
	pool := progress.NewPool(0)
	woken := make(signallingJob, 2)
	t.Cleanup(pool.Close)
	task := pool.NewTask(woken, false)
	near, far := encryptedPair(t)

	write(t, near, make([]byte, 50000))
	for n := 0; n == 0; { // The socket has taken a part, and room for more must wake the writer.
		assert.OK(t, near.Watch(task, true, false))
		n = read(t, far, []byte{0})
		<-woken
		read(t, near, []byte{0})
		if len(near.ciphers.Unsent) == 0 {
			n = read(t, far, []byte{0})
		}
	}
	assert.OK(t, far.Watch(task, true, false)) // Its socket is empty, and the rest of the record is unread.
	<-woken
}

func TestWhatTheProgressThreadHasConsumedOfARecordIsSkippedOnce(t *testing.T) {
	near, far := encryptedPair(t)
	for _, text := range []string{"served, left", " and more"} {
		write(t, near, []byte(text))
	}
	far.ciphers.Consumed = len("served, ")
	buf := make([]byte, 100)
	assert.Equal(t, "what it read", string(buf[:read(t, far, buf)]), "left and more")
}
