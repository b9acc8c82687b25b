package job

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// A step is the bytes that one rank sends to another within a collective. Its first letter leaves at once, and may
// wait to be read. The rest leaves only when the receiver has made room and said so, and goes straight into that room.
// So a step of any size leaves at most one letter unread.

// An incoming step is one whose first letter has been read.
type incoming struct {
	rank    int
	bytes   []byte
	missing int // at the end of bytes; the mesh's lock guards it
}

// step sends to the rank so many places on, and receives from the one as far back. Both must be in the same collective.
// Every rank makes room before it waits for another to, so the ring of them cannot deadlock.
func (m *mesh) step(ctx context.Context, distance int, in string, b []byte) ([]byte, error) {
	rest, err := m.startSend(ctx, m.at(distance), in, b)
	if err != nil {
		return nil, err
	}
	s, err := m.startReceive(ctx, m.at(-distance), in, allocate)
	if err != nil {
		return nil, err
	}
	if err := m.finishSend(ctx, m.at(distance), rest); err != nil {
		return nil, err
	}
	return m.finishReceive(ctx, s)
}

// send returns once the rank so many places on has the bytes, or the job has failed.
func (m *mesh) send(ctx context.Context, distance int, in string, b []byte) error {
	rest, err := m.startSend(ctx, m.at(distance), in, b)
	if err != nil {
		return err
	}
	return m.finishSend(ctx, m.at(distance), rest)
}

// receive returns what the rank so many places back has sent next.
func (m *mesh) receive(ctx context.Context, distance int, in string) ([]byte, error) {
	s, err := m.startReceive(ctx, m.at(-distance), in, allocate)
	if err != nil {
		return nil, err
	}
	return m.finishReceive(ctx, s)
}

// receiveInto is receive for a step that must have the size of b.
func (m *mesh) receiveInto(ctx context.Context, distance int, in string, b []byte) error {
	rank := m.at(-distance)
	s, err := m.startReceive(ctx, rank, in, func(size uint64) ([]byte, error) {
		if size != uint64(len(b)) {
			return nil, &RankError{rank, errDamaged}
		}
		return b, nil
	})
	if err == nil {
		_, err = m.finishReceive(ctx, s)
	}
	return err
}

// allocate refuses a size that the kernel would, since Go then ends the process.
func allocate(size uint64) ([]byte, error) {
	if size == 0 {
		return nil, nil
	}
	var info unix.Sysinfo_t
	if size > maxBody && unix.Sysinfo(&info) == nil {
		memory := (info.Totalram + info.Totalswap) * uint64(info.Unit)
		if size > memory {
			return nil, errs.Errorf(yonder.ErrTooLarge, "it would receive %d bytes, and its host has %d of memory", size, memory)
		}
	}
	return make([]byte, size), nil
}

// startSend sends a step's first letter, and returns what did not fit.
func (m *mesh) startSend(ctx context.Context, rank int, in string, b []byte) (rest []byte, err error) {
	first := min(len(b), maxBody)
	return b[first:], m.post(ctx, rank, letter{In: in, More: len(b) - first, body: b[:first]})
}

func (m *mesh) finishSend(ctx context.Context, rank int, rest []byte) error {
	if len(rest) == 0 {
		return nil
	}
	err := m.await(ctx, rank, func() bool {
		ready := m.ready[rank]
		delete(m.ready, rank)
		return ready
	})
	for len(rest) > 0 && err == nil {
		size := min(len(rest), maxBody)
		err = m.post(ctx, rank, letter{Piece: true, body: rest[:size]})
		rest = rest[size:]
		if err == nil {
			err = m.failure()
		}
	}
	return err
}

// startReceive waits for a step's first letter, gets room for the whole step, and asks for the rest.
func (m *mesh) startReceive(ctx context.Context, rank int, in string, room func(size uint64) ([]byte, error)) (*incoming, error) {
	l, err := m.next(ctx, rank)
	if err != nil {
		return nil, err
	}
	if l.In != in {
		return nil, fmt.Errorf("it has called %s, where rank %d has called %s", in, rank, sanitize.Text(fmt.Sprintf("%.200s", l.In)))
	}
	b, err := room(uint64(len(l.body)) + uint64(l.More))
	if err != nil {
		return nil, err
	}
	copy(b, l.body)
	s := &incoming{rank: rank, bytes: b, missing: l.More}
	if l.More == 0 {
		return s, nil
	}
	m.mu.Lock()
	m.filling = s
	m.mu.Unlock()
	return s, m.post(ctx, rank, letter{Ready: true})
}

func (m *mesh) finishReceive(ctx context.Context, s *incoming) ([]byte, error) {
	if err := m.await(ctx, s.rank, func() bool { return s.missing == 0 }); err != nil {
		return nil, err
	}
	return s.bytes, nil
}

// fill puts a piece in its place, and reports whether it was asked for. It is called with the lock held.
func (m *mesh) fill(l letter) bool {
	s := m.filling
	if s == nil || s.rank != l.From || len(l.body) > s.missing {
		return false
	}
	s.missing -= copy(s.bytes[len(s.bytes)-s.missing:], l.body)
	if s.missing == 0 {
		m.filling = nil
		m.ring()
	}
	return true
}
