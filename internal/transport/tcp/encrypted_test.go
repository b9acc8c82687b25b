package tcp

import (
	"bytes"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/test/long"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire/aead"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil && err != transport.ErrIncomplete {
		t.Fatal(err)
	}
}

// encryptedPair returns two streams whose sockets hold less than a record.
func encryptedPair(t *testing.T) (near, far *encryptedStream) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	check(t, err)
	end := func(fd int, send, receive string) *encryptedStream {
		check(t, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, 8<<10))
		ciphers, err := aead.New([]byte(send), []byte(receive))
		check(t, err)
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
			var n int
			var err error
			switch {
			case steps > 1e6:
				t.Fatalf("seed %d: it is stuck at %d of %d bytes", seed, got, sent)
			case r.IntN(2) == 0:
				n, err = far.Read(cut(r, dst[got:]))
				got += n
			case sent < len(src):
				n, err = near.Write(cut(r, src[sent:]))
				sent += n
			default: // A writer that has finished only waits for replies.
				_, err = near.Read([][]byte{{0}})
			}
			check(t, err)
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
	hole, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	check(t, err)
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
			_, err = c.move([][]byte{c.next})
			check(t, err)
		}
		if text := string(slices.Concat(got...)); text != "beforeafter." {
			t.Errorf("what arrived is %q", text)
		}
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

	_, err := near.Write([][]byte{make([]byte, 50000)})
	check(t, err)
	for n := 0; n == 0; { // The socket has taken a part, and room for more must wake the writer.
		check(t, near.Watch(task, true, false))
		n, err = far.Read([][]byte{{0}})
		check(t, err)
		<-woken
		_, err = near.Read([][]byte{{0}})
		check(t, err)
		if len(near.ciphers.Unsent) == 0 {
			n, err = far.Read([][]byte{{0}})
			check(t, err)
		}
	}
	check(t, far.Watch(task, true, false)) // Its socket is empty, and the rest of the record is unread.
	<-woken
}

func TestWhatTheProgressThreadHasConsumedOfARecordIsSkippedOnce(t *testing.T) {
	near, far := encryptedPair(t)
	for _, text := range []string{"served, left", " and more"} {
		_, err := near.Write([][]byte{[]byte(text)})
		check(t, err)
	}
	far.ciphers.Consumed = len("served, ")
	buf := make([]byte, 100)
	if n, err := far.Read([][]byte{buf}); string(buf[:n]) != "left and more" {
		t.Errorf("it read %q, %v", buf[:n], err)
	}
}
