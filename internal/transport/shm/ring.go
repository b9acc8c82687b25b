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
// from the dialer in stream i, and ring 2i+1 goes to the dialer.
const (
	counterPage = 64 << 10 // the largest page that arm64 has
	counterSize = 128      // two cache lines, which are fetched in pairs
	ringSize    = 256 << 10
	segmentSize = counterPage + 2*streams*ringSize

	// maxCopy limits the bytes that move before the counter is published, so that both sides can copy at once.
	maxCopy = 64 << 10
)

var errCorrupt = errors.New("the peer has corrupted a shared ring")

// A ring carries bytes one way. The peer can write to all of it, so each side
// keeps its own position to itself and checks the other's.
type ring struct {
	written, read *uint64
	sleepsFor     *uint64 // what the writer's side sleeps for, in this ring or its twin: wantsData, wantsRoom
	data          []byte
	at            uint64 // this side's own position
}

func openRing(segment []byte, i int) ring {
	counter := func(n int) *uint64 { return memops.Word(segment, int64((3*i+n)*counterSize)) }
	return ring{written: counter(0), read: counter(1), sleepsFor: counter(2), data: segment[counterPage+i*ringSize:][:ringSize]}
}

// A stream is two rings and a socket. The socket wakes a sleeping side, and tells it when the other has died.
type stream struct {
	in, out    ring
	releasedAt uint64 // out.at when Rest last released its pages
	room       int    // bytes that are known to be free in out
	wakeSocket int
	vector     sys.Vector
	wakeBuf    [][]byte
	watcher    *progress.Task
	ended      bool
	release    func()
}

// openStreams maps the segment in fd, and returns a stream for each wake socket. It takes over all the descriptors.
func openStreams(fd int, wakeSockets []int, isDialer bool) ([]transport.Stream, error) {
	segment, err := memory.MapShared(fd, segmentSize, true)
	unix.Close(fd)
	if err != nil {
		closeAll(wakeSockets)
		return nil, err
	}
	var closed atomic.Int32
	release := func() {
		if closed.Add(1) == streams {
			segment.Free()
		}
	}
	var all []transport.Stream
	for i, wakeSocket := range wakeSockets {
		s := &stream{
			out:        openRing(segment.Bytes, 2*i),
			in:         openRing(segment.Bytes, 2*i+1),
			wakeSocket: wakeSocket,
			wakeBuf:    [][]byte{make([]byte, 8)},
			release:    release,
		}
		if !isDialer {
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
	n, ok := memops.Scatter(bufs, s.in.data, s.in.at, min(int(ready), maxCopy))
	if !ok {
		return 0, transport.ErrFault
	}
	s.in.at += uint64(n)
	memops.Store(s.in.read, s.in.at)
	s.wakePeer(wantsRoom)
	return n, nil
}

func (s *stream) Write(bufs [][]byte) (int, error) {
	if s.room < maxCopy { // Reading the peer's counter costs a cache miss.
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
	n, ok := memops.Gather(s.out.data, s.out.at, bufs, min(s.room, maxCopy))
	if !ok {
		return 0, transport.ErrFault
	}
	s.out.at += uint64(n)
	s.room -= n
	memops.Store(s.out.written, s.out.at)
	s.wakePeer(wantsData)
	return n, nil
}

// FreeIdleBuffers releases the pages of the outgoing ring, if the peer has read everything in it.
func (s *stream) FreeIdleBuffers() {
	if s.releasedAt != s.out.at && atomic.LoadUint64(s.out.read) == s.out.at {
		s.releasedAt = s.out.at
		_ = unix.Madvise(s.out.data, unix.MADV_REMOVE)
	}
}

// These say what a sleeping side waits for.
const (
	wantsData = 1 << iota
	wantsRoom
)

// wakePeer wakes the peer if it sleeps, and waits for what has just become available.
func (s *stream) wakePeer(what uint64) {
	if atomic.LoadUint64(s.in.sleepsFor)&what != 0 && atomic.SwapUint64(s.in.sleepsFor, 0) != 0 {
		_, _ = s.vector.Send(s.wakeSocket, s.wakeBuf)
	}
}

func (s *stream) Watch(t *progress.Task, read, write bool) error {
	// Any error ends the stream. The peer may have passed a descriptor that is no socket, and is always ready.
	n, errno := s.vector.Recv(s.wakeSocket, s.wakeBuf)
	if errno == 0 && n == 0 || errno != 0 && errno != unix.EAGAIN && errno != unix.EINTR {
		s.ended = true
	}
	var wants uint64
	if read {
		wants |= wantsData
	}
	if write {
		wants |= wantsRoom
	}
	// This side sets the flag and then reads the counters. The peer does the reverse, so no wake-up is lost.
	memops.Store(s.out.sleepsFor, wants)
	if s.ended || read && atomic.LoadUint64(s.in.written) != s.in.at || write && s.out.at-atomic.LoadUint64(s.out.read) != ringSize {
		t.Wake()
		return nil
	}
	s.watcher = t
	return t.Watch(s.wakeSocket, true, false)
}

func (s *stream) Close() {
	if s.wakeSocket < 0 {
		return
	}
	if s.watcher != nil {
		s.watcher.Unwatch(s.wakeSocket)
	}
	unix.Close(s.wakeSocket)
	s.wakeSocket = -1
	s.release()
}
