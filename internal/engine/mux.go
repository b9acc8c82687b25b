package engine

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	// muxWindow is how much of one stream may be sent and not yet consumed.
	muxWindow = 1 << 20
	maxEarly  = 1 << 16
	// muxCopies are into a segment, into the window, and out of it.
	muxCopies = 3
)

var spareWindows = sync.Pool{New: func() any { return new([muxWindow]byte) }}

// newMux makes n streams out of a channel whose messages arrive in any order.
// Each has its own window, so none can hold up another.
func newMux(ch transport.Channel, n int, broken func(error)) []*muxStream {
	streams := make([]*muxStream, n)
	polled, _ := ch.(transport.Polled)
	for i := range streams {
		streams[i] = &muxStream{channel: ch, polled: polled, id: uint8(i)}
	}
	ch.Start(func(msg []byte) {
		s, err := wire.ParseSegment(msg)
		if err == nil && int(s.Stream) >= n {
			err = errors.New("a segment of a stream that does not exist")
		}
		if err == nil {
			err = streams[s.Stream].arrive(s)
		}
		if err != nil {
			broken(err)
		}
	})
	return streams
}

type muxStream struct {
	channel transport.Channel
	polled  transport.Polled // the channel, or nil
	id      uint8

	mu sync.Mutex
	// Offsets in the outgoing stream.
	sent, receipted uint64
	hushed          bool // it takes no more
	// Offsets in the incoming one: announced <= consumed <= arrived.
	announced, consumed, arrived uint64
	early                        map[uint64]uint64 // the ends of segments beyond arrived, by their starts
	window                       *[muxWindow]byte  // nil while empty
	base                         uint64            // the offset at the window's start, so that short bursts keep to memory that is in the cache
	unread                       atomic.Bool       // arrived > consumed

	sleeper               *progress.Task
	wantsRead, wantsWrite bool
}

func (s *muxStream) arrive(seg wire.Segment) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.wakeIfReady()
	end := seg.Offset + uint64(len(seg.Data))
	switch {
	case len(seg.Data) == 0 && seg.Offset > s.sent:
		return errors.New("a receipt for bytes that were not sent")
	case len(seg.Data) == 0:
		s.receipted = max(s.receipted, seg.Offset)
		return nil
	case seg.Offset < s.arrived:
		return nil // It came twice.
	case end < seg.Offset || end > s.announced+muxWindow:
		return errors.New("a segment beyond its stream's window")
	case len(s.early) >= maxEarly:
		return errors.New("too many segments are out of order")
	}
	if s.window == nil {
		s.window, s.base = spareWindows.Get().(*[muxWindow]byte), s.consumed
	}
	n := copy(s.window[(seg.Offset-s.base)%muxWindow:], seg.Data)
	copy(s.window[:], seg.Data[n:])
	if seg.Offset > s.arrived {
		if s.early == nil {
			s.early = map[uint64]uint64{}
		}
		s.early[seg.Offset] = end
		return nil
	}
	for s.arrived = end; len(s.early) > 0 && s.early[s.arrived] != 0; {
		end = s.early[s.arrived]
		delete(s.early, s.arrived)
		s.arrived = end
	}
	s.unread.Store(true)
	return nil
}

func (s *muxStream) hush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hushed = true
}

func (s *muxStream) Read(bufs [][]byte) (int, error) {
	if s.polled != nil && !s.unread.Load() {
		s.polled.Poll()
	}
	if !s.unread.Load() {
		return 0, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	n, ok := memops.Scatter(bufs, s.window[:], s.consumed-s.base, int(s.arrived-s.consumed))
	if !ok {
		return 0, transport.ErrFault
	}
	s.consumed += uint64(n)
	if s.consumed == s.arrived {
		s.unread.Store(false)
		if len(s.early) == 0 {
			spareWindows.Put(s.window)
			s.window = nil
		}
	}
	if s.consumed-s.announced >= muxWindow/4 {
		s.announced = s.consumed
		s.channel.Send(s.segment(s.consumed, 0))
	}
	return n, nil
}

func (s *muxStream) Write(bufs [][]byte) (total int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	left := 0
	for _, b := range bufs {
		left += len(b)
	}
	for skip, ok := 0, true; ok && total < left && s.room() > 0; {
		msg := s.segment(s.sent, min(left-total, s.room(), s.channel.MaxMessage()-wire.SegmentHeader))
		n, data := 0, msg.Bytes[wire.SegmentHeader:]
		for ok && n < len(data) {
			if ok = memops.Copy(data[n:], bufs[0][skip:]); ok {
				k := min(len(data)-n, len(bufs[0])-skip)
				n, skip = n+k, skip+k
				if skip == len(bufs[0]) {
					bufs, skip = bufs[1:], 0
				}
			}
		}
		total += n
		if total == 0 {
			return 0, transport.ErrFault
		} else if n > 0 {
			msg.Bytes, s.sent = msg.Bytes[:wire.SegmentHeader+n], s.sent+uint64(n)
			s.channel.Send(msg)
		}
	}
	return total, nil
}

// segment returns a message with a header, and with room for n bytes after it.
func (s *muxStream) segment(offset uint64, n int) *transport.Message {
	msg := transport.NewMessage(wire.SegmentHeader + n)
	wire.Segment{Stream: s.id, Offset: offset}.Append(msg.Bytes[:0])
	return msg
}

func (s *muxStream) room() int {
	if s.hushed {
		return 0
	}
	return muxWindow - int(s.sent-s.receipted)
}

func (s *muxStream) Watch(t *progress.Task, read, write bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sleeper, s.wantsRead, s.wantsWrite = t, read, write
	s.wakeIfReady()
	if s.polled != nil {
		s.polled.Sleep()
	}
	return nil
}

func (s *muxStream) wakeIfReady() {
	if s.wantsRead && s.arrived > s.consumed || s.wantsWrite && s.room() > 0 {
		s.wantsRead, s.wantsWrite = false, false
		s.sleeper.Wake()
	}
}

// Close has nothing to do: the channel is closed by its owner.
func (s *muxStream) Close() {}
