//go:build !static && !race

package progressthread

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/wire"
	"github.com/yonder-rdma/yonder/internal/wire/aead"
)

// A lane is an encrypted socket to an owner of one word, and the peer's end of it.
type lane struct {
	fd           int
	peer         *os.File
	ours, theirs *aead.Duplex
	regions      region.Table
	word         []byte
}

func (l *lane) Descriptor() (int, *aead.Duplex) { return l.fd, l.ours }

func newLane(t *testing.T) *lane {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	l := &lane{fd: fds[0], peer: os.NewFile(uintptr(fds[1]), "peer"), word: make([]byte, 8)}
	t.Cleanup(func() {
		unix.Close(l.fd)
		l.peer.Close()
	})
	l.ours, _ = aead.New([]byte("one way"), []byte("the other"))
	l.theirs, _ = aead.New([]byte("the other"), []byte("one way"))
	if _, err := l.regions.Add(1, &memory.Memory{Bytes: l.word, Steady: true}, access.All); err != nil {
		t.Fatal(err)
	}
	return l
}

func (l *lane) send(plaintext []byte) {
	record := make([]byte, len(plaintext)+aead.Overhead)
	_, _ = l.peer.Write(record[:l.theirs.Seal(record, plaintext)])
}

func addTo(region uint64) []byte {
	return append(wire.Frame{Kind: wire.Add, Count: 1, Size: 8, Region: region}.Append(nil), wire.Bytes([]uint64{0, 1})...)
}

func TestTheEngineGoesOnWhereTheSentryStoppedHoweverRecordsAreCut(t *testing.T) {
	for seed := range uint64(200) {
		r, l := rand.New(rand.NewPCG(seed, 0)), newLane(t)
		s, adds := &Thread{index: &l.regions.Index}, r.IntN(10)
		forTheEngine := slices.Concat(addTo(2), addTo(1))
		for rest := slices.Concat(bytes.Repeat(addTo(1), adds), forTheEngine); len(rest) > 0; {
			n := min(1+r.IntN(100), len(rest))
			l.send(rest[:n])
			if rest = rest[n:]; r.IntN(2) == 0 || len(rest) == 0 {
				s.to = 0
				s.visitEncrypted(l.fd, l.ours)
			}
		}
		left := make([]byte, BufferSize)
		left = left[:transfer(unix.SYS_RECVFROM, l.fd, left, 0)]
		requests, _ := decrypt(l.ours, left, make([]byte, BufferSize))
		if sum := binary.LittleEndian.Uint64(l.word); sum != uint64(adds) || !bytes.Equal(requests, forTheEngine) {
			t.Fatalf("seed %d: %d of %d adds were applied, and the engine finds %x", seed, sum, adds, requests)
		}
	}
}

type idleJob struct{}

func (idleJob) Step(int) progress.Status { return progress.Idle }
func (idleJob) Sleep()                   {}

// Code without a processor dies if it stores a pointer during a collection, and the cipher is not this package's.
func TestTheCipherRunsWithoutAProcessorDuringCollections(t *testing.T) {
	l, pool := newLane(t), progress.NewPool(0)
	defer pool.Close()
	task, s := pool.NewTask(idleJob{}, false), New(&l.regions, pool)
	defer s.Close()
	// The sentry gets a set of descriptors that no engine looks after.
	epoll, _ := unix.EpollCreate1(0)
	defer unix.Close(epoll)
	_ = unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, l.fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(l.fd)})
	pool.PollerState().Epoll = epoll
	var steps, replied uint64
	post := s.Offer(l, task, &steps, &replied)
	if post == nil {
		t.Fatal("the sentry does not take the socket")
	}
	defer post.Seize()
	go func() {
		for t.Context().Err() == nil {
			runtime.GC()
		}
	}()
	reply := make([]byte, wire.TrailerSize(1)+aead.Overhead)
	for i := range uint64(2000) {
		l.send(addTo(1))
		if _, err := io.ReadFull(l.peer, reply); err != nil {
			t.Fatal(err)
		}
		if trailer := wire.Trailer(l.theirs.Open(reply)); trailer == nil || !trailer.OK() || binary.LittleEndian.Uint64(l.word) != i+1 {
			t.Fatalf("add %d: the reply is %x, and the word %x", i, trailer, l.word)
		}
	}
}
