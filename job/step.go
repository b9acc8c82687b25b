package job

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// A step is one transfer from a rank to another within a collective. Its first message is sent eagerly, and may wait
// in the receiver's inbox. The rest follows only when the receiver has allocated a buffer and said so, and is copied
// straight into that buffer. So a step of any size leaves at most one message unread.

// An incoming step is one whose first message has been read.
type incoming struct {
	rank    int
	bytes   []byte
	missing int // how many bytes at the end are still to come; guarded by the mesh's lock
}

// step sends b to the rank distance places ahead, and receives from the rank as far behind. Both must be in the collective op.
// Every rank allocates its buffer before it waits for the next rank to do so, so the ring cannot deadlock.
func (m *mesh) step(ctx context.Context, distance int, op string, b []byte) ([]byte, error) {
	rest, err := m.startSend(ctx, m.at(distance), op, b)
	if err != nil {
		return nil, err
	}
	s, err := m.startReceive(ctx, m.at(-distance), op, allocate)
	if err != nil {
		return nil, err
	}
	if err := m.finishSend(ctx, m.at(distance), rest); err != nil {
		return nil, err
	}
	return m.finishReceive(ctx, s)
}

// send returns once the rank distance places ahead has the bytes, or the job has failed.
func (m *mesh) send(ctx context.Context, distance int, op string, b []byte) error {
	rest, err := m.startSend(ctx, m.at(distance), op, b)
	if err != nil {
		return err
	}
	return m.finishSend(ctx, m.at(distance), rest)
}

// receive returns the next step from the rank distance places behind.
func (m *mesh) receive(ctx context.Context, distance int, op string, buffer bufferSource) ([]byte, error) {
	s, err := m.startReceive(ctx, m.at(-distance), op, buffer)
	if err != nil {
		return nil, err
	}
	return m.finishReceive(ctx, s)
}

// A bufferSource returns the buffer for a step of the given size from a rank.
type bufferSource func(rank int, size uint64) ([]byte, error)

// into is the bufferSource for a step that must have the size of b.
func into(b []byte) bufferSource {
	return func(rank int, size uint64) ([]byte, error) {
		if size != uint64(len(b)) {
			return nil, &RankError{rank, errDamaged}
		}
		return b, nil
	}
}

// allocate is the bufferSource for a step of any size. It refuses one that the kernel would refuse, because Go would then end the process.
func allocate(_ int, size uint64) ([]byte, error) {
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

// startSend sends a step's first message, and returns what did not fit.
func (m *mesh) startSend(ctx context.Context, rank int, op string, b []byte) (rest []byte, err error) {
	first := min(len(b), maxBody)
	return b[first:], m.post(ctx, rank, message{Op: op, More: len(b) - first, body: b[:first]})
}

// finishSend waits until the rank is ready, and sends it the rest of a step.
func (m *mesh) finishSend(ctx context.Context, rank int, rest []byte) error {
	if len(rest) == 0 {
		return nil
	}
	err := m.await(ctx, rank, func() bool {
		ready := m.inbox.ready[rank]
		delete(m.inbox.ready, rank)
		return ready
	})
	for len(rest) > 0 && err == nil {
		size := min(len(rest), maxBody)
		err = m.post(ctx, rank, message{Piece: true, body: rest[:size]})
		rest = rest[size:]
		if err == nil {
			err = m.failure()
		}
	}
	return err
}

// startReceive waits for a step's first message, gets a buffer for the whole step, and asks for the rest.
func (m *mesh) startReceive(ctx context.Context, rank int, op string, buffer bufferSource) (*incoming, error) {
	msg, err := m.next(ctx, rank)
	if err != nil {
		return nil, err
	}
	if msg.Op != op {
		return nil, fmt.Errorf("it has called %s, where rank %d has called %s", op, rank, sanitize.Text(fmt.Sprintf("%.200s", msg.Op)))
	}
	b, err := buffer(rank, uint64(len(msg.body))+uint64(msg.More))
	if err != nil {
		return nil, err
	}
	copy(b, msg.body)
	s := &incoming{rank: rank, bytes: b, missing: msg.More}
	if msg.More == 0 {
		return s, nil
	}
	m.mu.Lock()
	m.inbox.filling = s
	m.mu.Unlock()
	return s, m.post(ctx, rank, message{Ready: true})
}

func (m *mesh) finishReceive(ctx context.Context, s *incoming) ([]byte, error) {
	if err := m.await(ctx, s.rank, func() bool { return s.missing == 0 }); err != nil {
		return nil, err
	}
	return s.bytes, nil
}

// fill copies a piece into the incoming step, and reports whether the piece was expected. The caller holds the lock.
func (m *mesh) fill(msg message) bool {
	s := m.inbox.filling
	if s == nil || s.rank != msg.From || len(msg.body) > s.missing {
		return false
	}
	s.missing -= copy(s.bytes[len(s.bytes)-s.missing:], msg.body)
	if s.missing == 0 {
		m.inbox.filling = nil
		m.wake()
	}
	return true
}
