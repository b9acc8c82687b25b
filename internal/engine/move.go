package engine

import (
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// Move takes an engine that runs on a channel over to streams, in the middle of
// its bytes, so that no request is lost or repeated. Both ends call it.
//
// It stops writing to the channel and then calls settle, which returns once all
// that the other end wrote before its own call has been delivered.
func (e *Engine) Move(streams []transport.Stream, settle func() error) error {
	for _, s := range e.mux {
		s.hush()
	}
	if err := settle(); err != nil {
		return err
	}
	for _, l := range *e.lanes.Load() {
		for _, end := range []*end{&l.requester.end, &l.responder.end} {
			end.mu.Lock()
			old := end.stream.(*muxStream)
			end.stream = streams[old.id]
			if old.unread.Load() {
				end.stream = &sequel{end.stream, old, end}
			}
			end.mu.Unlock()
			end.task.Wake()
		}
	}
	return nil
}

// A sequel is a stream that first gives what is left of another, and then steps aside.
type sequel struct {
	transport.Stream
	old *muxStream
	end *end
}

func (s *sequel) Read(bufs [][]byte) (int, error) {
	n, err := s.old.Read(bufs)
	if !s.old.unread.Load() {
		s.end.stream = s.Stream
	}
	return n, err
}

func (s *sequel) Watch(t *progress.Task, read, write bool) error {
	if read {
		t.Wake()
		return nil
	}
	return s.Stream.Watch(t, read, write)
}
