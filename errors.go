package yonder

import (
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/queue"
)

// The kinds of failure, for [errors.Is]. An error may be of several.
var (
	// ErrBounds is a range that does not lie within its region.
	ErrBounds = diag.ErrBounds
	// ErrAccess is an operation that the region's rights do not allow.
	ErrAccess = diag.ErrAccess
	// ErrMisaligned is an atomic at an address that is not a multiple of 8.
	ErrMisaligned = diag.ErrMisaligned
	// ErrNotFound is a name or a handle that the peer does not know.
	ErrNotFound = diag.ErrNotFound
	// ErrRevoked is a region that its owner has closed.
	ErrRevoked = diag.ErrRevoked
	// ErrNotDurable is a Persist of memory that a power cut would lose.
	ErrNotDurable = diag.ErrNotDurable
	// ErrTooLarge is a size or a count over its limit.
	ErrTooLarge = diag.ErrTooLarge
	// ErrUnauthorized is a peer with another key.
	ErrUnauthorized = diag.ErrUnauthorized
	// ErrPeerLost is a peer that is dead, frozen or cut off, or that has left.
	ErrPeerLost = diag.ErrPeerLost
	// ErrUncertain is a write, an atomic or a message that failed but may have
	// been applied, a write in part.
	ErrUncertain = diag.ErrUncertain
	// ErrSkipped is an operation that was ordered after one that failed.
	ErrSkipped = diag.ErrSkipped
	// ErrClosed is the use of something after its Close.
	ErrClosed = diag.ErrClosed
	// ErrNotNative is an operation that [Config.RequireNative] keeps from being
	// emulated. [errors.As] finds the [Finding] that says why it would be.
	ErrNotNative = diag.ErrNotNative
	// ErrStorage is memory that is not there: its file was truncated, or its disk is full or failing.
	ErrStorage = diag.ErrStorage
)

// An OpError is the failure of one operation. Op is its number on its queue, or
// 0 for a blocking call, and Err is the cause. Action, Region, Peer and Offset
// say what it was. A wait joins those of its operations with [errors.Join]:
// the first 32, and one more for each further kind of failure.
type OpError = queue.OpError
