package transport

import (
	"errors"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/wire/aead"
)

// ErrFault says that the first of a stream's buffers is not mapped, and that nothing was moved.
var ErrFault = errors.New("bad address")

// ErrIncomplete is not a failure. It says that part of an encrypted record has arrived, and that Read needs the rest.
var ErrIncomplete = errors.New("only part of a record has arrived")

// A Stream carries bytes in order, both ways, and never blocks. One goroutine uses it at a time.
type Stream interface {
	// Read and Write move what they can now, which may be nothing. They are
	// given at least one buffer, no empty one, and keep none after they return.
	Read(bufs [][]byte) (int, error)
	Write(bufs [][]byte) (int, error)
	// Watch wakes t when Read, or Write, would do something; at once if it would now.
	Watch(t *progress.Task, read, write bool) error
	// Close may be called twice.
	Close()
}

// A Lender is a Stream that can send memory without copying it, in the kernel either.
type Lender interface {
	// Lend is Write, except that the pages may be read after it has returned.
	// The bytes are sure to leave only once a later Write has taken some.
	Lend(bufs [][]byte) (int, error)
}

// A Socket is a Stream whose socket the progress thread may serve directly.
type Socket interface {
	// Descriptor returns -1 while the stream itself holds bytes. The ciphers are nil for one in the clear.
	Descriptor() (int, *aead.Duplex)
}

// A Flusher is a Stream whose Write may take more than it can send at once.
type Flusher interface {
	// Flush sends what it can of that, for a user who has nothing to read or write. It reports whether some is still held.
	Flush() (held bool, err error)
}

// An IdleFreer is a Stream that holds memory which it needs only while it is busy.
type IdleFreer interface{ FreeIdleBuffers() }
