package shm

import (
	"errors"
	"io"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/sys"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// The segment is a page of counters and then the rings' data. Ring 2i goes
// from the dialler in stream i, and ring 2i+1 to it.
const (
	counterPage = 64 << 10 // the largest page that arm64 has
	counterSize = 128      // two cache lines, which are fetched in pairs
	ringSize    = 256 << 10
	segmentSize = counterPage + 2*streams*ringSize

	// stride is the most that moves before the other side hears, so that both can copy at once.
	stride = 64 << 10
)

var errCorrupt = errors.New("the peer has corrupted a shared ring")

// A ring carries bytes one way. The peer can write to all of it, so each side
// keeps its own position to itself and checks the other's.
type ring struct {
	written, read *uint64
	asleep        *uint64 // the writer's side is waiting for its bell, for either ring
	data          []byte
	at            uint64
}

func openRing(segment []byte, i int) ring {
	counter := func(n int) *uint64 { return memops.Word(segment, int64((3*i+n)*counterSize)) }
	return ring{written: counter(0), read: counter(1), asleep: counter(2), data: segment[counterPage+i*ringSize:][:ringSize]}
}

// A stream is two rings, and a socket that wakes a side that sleeps and tells it when the other has died.
type stream struct {
	in, out ring
	rested  uint64 // out.at, when its pages were last given back
	room    int    // known to be free in out
	bell    int
	vector  sys.Vector
	chime   [][]byte
	watcher *progress.Task
	ended   bool
	release func()
}

// openStreams takes over the descriptors.
func openStreams(fd int, bells []int, dialled bool) ([]transport.Stream, error) {
	segment, err := memory.MapShared(fd, segmentSize, true)
	unix.Close(fd)
	if err != nil {
		closeAll(bells)
		return nil, err
	}
	var closed atomic.Int32
	release := func() {
		if closed.Add(1) == streams {
			segment.Free()
		}
	}
	var all []transport.Stream
	for i, bell := range bells {
		s := &stream{out: openRing(segment.Bytes, 2*i), in: openRing(segment.Bytes, 2*i+1), bell: bell, chime: [][]byte{make([]byte, 8)}, release: release}
		if !dialled {
			s.in, s.out = s.out, s.in
		}
		all = append(all, s)
	}
	return all, nil
}

func (s *stream) Read(bufs [][]byte) (int, error) {
	ready := atomic.LoadUint64(s.in.written) - s.in.at
	switch {
	case ready > ringSize:
		return 0, errCorrupt
	case ready == 0 && s.ended:
		return 0, io.EOF
	case ready == 0:
		return 0, nil
	}
	n, ok := memops.Scatter(bufs, s.in.data, s.in.at, min(int(ready), stride))
	if !ok {
		return 0, transport.ErrFault
	}
	s.in.at += uint64(n)
	memops.Store(s.in.read, s.in.at)
	s.ring(wantsRoom)
	return n, nil
}

func (s *stream) Write(bufs [][]byte) (int, error) {
	if s.room < stride { // Looking costs a cache miss.
		used := s.out.at - atomic.LoadUint64(s.out.read)
		switch {
		case used > ringSize:
			return 0, errCorrupt
		case used == ringSize && s.ended:
			return 0, io.ErrClosedPipe
		case used == ringSize:
			return 0, nil
		}
		s.room = ringSize - int(used)
	}
	n, ok := memops.Gather(s.out.data, s.out.at, bufs, min(s.room, stride))
	if !ok {
		return 0, transport.ErrFault
	}
	s.out.at += uint64(n)
	s.room -= n
	memops.Store(s.out.written, s.out.at)
	s.ring(wantsData)
	return n, nil
}

// Rest gives back the pages of the outgoing ring, if the other side has read it all.
func (s *stream) Rest() {
	if s.rested != s.out.at && atomic.LoadUint64(s.out.read) == s.out.at {
		s.rested = s.out.at
		_ = unix.Madvise(s.out.data, unix.MADV_REMOVE)
	}
}

// What a sleeping side waits for.
const (
	wantsData = 1 << iota
	wantsRoom
)

// ring wakes the other side if it sleeps for want of what.
func (s *stream) ring(what uint64) {
	if atomic.LoadUint64(s.in.asleep)&what != 0 && atomic.SwapUint64(s.in.asleep, 0) != 0 {
		_, _ = s.vector.Send(s.bell, s.chime)
	}
}

func (s *stream) Watch(t *progress.Task, read, write bool) error {
	// The peer may have sent something else for a bell, which would be ready for ever.
	if n, errno := s.vector.Recv(s.bell, s.chime); errno == 0 && n == 0 || errno != 0 && errno != unix.EAGAIN && errno != unix.EINTR {
		s.ended = true
	}
	var wants uint64
	if read {
		wants |= wantsData
	}
	if write {
		wants |= wantsRoom
	}
	// The other side publishes and then looks here, so one of the two sees the other.
	memops.Store(s.out.asleep, wants)
	if s.ended || read && atomic.LoadUint64(s.in.written) != s.in.at || write && s.out.at-atomic.LoadUint64(s.out.read) != ringSize {
		t.Wake()
		return nil
	}
	s.watcher = t
	return t.Watch(s.bell, true, false)
}

func (s *stream) Close() {
	if s.bell < 0 {
		return
	}
	if s.watcher != nil {
		s.watcher.Unwatch(s.bell)
	}
	unix.Close(s.bell)
	s.bell = -1
	s.release()
}
