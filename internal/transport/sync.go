package transport

import (
	"context"
	"encoding/binary"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A SyncLink is a Link that can perform one small operation in the caller's goroutine, without a batch.
// On loopback, the bookkeeping of a batch is a tenth of a round trip.
type SyncLink interface {
	Link
	// Try sends op and polls for its reply. If it has sent op and stops polling, it goes on with a batch from c.
	Try(ctx context.Context, op Operation, c Continuer) Result
	// Task returns the task that carries small batches.
	Task() *progress.Task
}

// A Continuer makes the batch for an operation that Try cannot finish.
type Continuer interface {
	// Continue must not block. Try returns the continuation in its Result, and the link finishes the batch as if it had been posted.
	Continue(op Operation) (b *Batch, continuation any)
}

// A Result is what Try has achieved.
type Result struct {
	Outcome      Outcome
	Old          uint64 // the old value of an atomic that is Done
	Err          error  // the failure of an operation that is Done
	Continuation any    // of an operation that is Continued or Overdue
}

// An Outcome says how far Try came.
type Outcome uint8

// The outcomes.
const (
	Declined  Outcome = iota // nothing was sent
	Contended                // nothing was sent, and the operation should share a batch with those of other callers
	Continued                // the operation goes on as a batch
	Overdue                  // the same, and further polling is unlikely to pay
	Done
)

// An Operation is the operation of one blocking call. Try takes atomics, and reads and writes of up to MaxPacked bytes.
type Operation struct {
	Kind        wire.Kind
	Region, Off uint64
	Buf         []byte
	A, B        uint64
}

// Size returns the bytes that the operation works on.
func (s *Operation) Size() int {
	if s.Kind.IsAtomic() {
		return 8
	}
	return len(s.Buf)
}

// AppendPayload appends the bytes that the request carries.
func (s *Operation) AppendPayload(b []byte) []byte {
	if s.Kind == wire.Write {
		return append(b, s.Buf...)
	}
	end := len(b) + s.Kind.Sends(8)
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(b, s.A), s.B)[:end]
}

// Deliver copies a read's bytes out of its reply, or returns the old value of an atomic.
func (s *Operation) Deliver(reply []byte) (old uint64) {
	if s.Kind == wire.Read {
		copy(s.Buf, reply)
	} else if s.Kind != wire.Write {
		old = binary.LittleEndian.Uint64(reply)
	}
	return old
}
