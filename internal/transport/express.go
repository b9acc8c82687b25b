package transport

import (
	"context"
	"encoding/binary"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// An Express is a Link that can perform a lone small operation without a batch.
type Express interface {
	// Try returns the operation's results if it is Done.
	Try(ctx context.Context, op Single) (attempt Attempt, old uint64, err error)
	// Adopt is Post for the batch of an operation that is Begun or Overdue. It must follow at once.
	Adopt(b *Batch) *progress.Task
	// Task returns the task of small batches.
	Task() *progress.Task
}

// A Single is a read or a write of up to MaxPacked bytes, or an atomic.
type Single struct {
	Kind        wire.Kind
	Region, Off uint64
	Buf         []byte
	A, B        uint64
}

// Size returns the bytes that the operation works on.
func (s *Single) Size() int {
	if s.Kind.IsAtomic() {
		return 8
	}
	return len(s.Buf)
}

// AppendPayload appends what the request holds.
func (s *Single) AppendPayload(b []byte) []byte {
	if s.Kind == wire.Write {
		return append(b, s.Buf...)
	}
	end := len(b) + s.Kind.Sends(8)
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b, s.A), s.B)[:end]
}

// Deliver takes what the reply begins with: a read's bytes, or an atomic's old value.
func (s *Single) Deliver(reply []byte) (old uint64) {
	if s.Kind == wire.Read {
		copy(s.Buf, reply)
	} else if s.Kind != wire.Write {
		old = binary.LittleEndian.Uint64(reply)
	}
	return old
}

// An Attempt says how far Try came.
type Attempt uint8

// The attempts.
const (
	Declined Attempt = iota // nothing was sent
	Crowded                 // nor was it, and it had better travel with the other callers'
	Begun
	Overdue // begun, and polling for the reply does not pay
	Done
)
