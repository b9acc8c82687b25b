package engine

import (
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// Move switches an engine from its channel to streams. The streams continue at the very byte
// where the channel stopped, so no request is lost or repeated. Both ends call it.
//
// Move stops writing to the channel and then calls awaitDelivery, which must return
// once everything that the other end wrote before its own call has been delivered.
func (e *Engine) Move(streams []transport.Stream, awaitDelivery func() error) error {
	for _, s := range e.channelStreams {
		s.stopWriting()
	}
	if err := awaitDelivery(); err != nil {
		return err
	}
	for _, l := range e.allLanes() {
		for _, h := range []*halfLane{&l.requester.halfLane, &l.responder.halfLane} {
			h.mu.Lock()
			old := h.stream.(*channelStream)
			h.stream = streams[old.id]
			if old.unread.Load() {
				h.stream = &chainedStream{h.stream, old, h}
			}
			h.mu.Unlock()
			h.task.Wake()
		}
	}
	return nil
}

// A chainedStream reads what is left in an old stream, and then replaces itself with the new one.
type chainedStream struct {
	transport.Stream
	old  *channelStream
	user *halfLane
}

func (s *chainedStream) Read(bufs [][]byte) (int, error) {
	n, err := s.old.Read(bufs)
	if !s.old.unread.Load() {
		s.user.stream = s.Stream
	}
	return n, err
}

func (s *chainedStream) Watch(t *progress.Task, read, write bool) error {
	if read {
		t.Wake()
		return nil
	}
	return s.Stream.Watch(t, read, write)
}
