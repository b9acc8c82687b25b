package yonder

import (
	"github.com/yonder-rdma/yonder/internal/engine/queue"
	"github.com/yonder-rdma/yonder/internal/errs"
)

// The kinds of failure, for [errors.Is]. An error may be of several.
var (
	// ErrBounds is a range that does not lie within its region.
	ErrBounds = errs.ErrBounds
	// ErrAccess is an operation that the region's rights do not allow.
	ErrAccess = errs.ErrAccess
	// ErrMisaligned is an atomic at an address that is not a multiple of 8.
	ErrMisaligned = errs.ErrMisaligned
	// ErrNotFound is a name or a handle that the peer does not know.
	ErrNotFound = errs.ErrNotFound
	// ErrRevoked is a region that its owner has closed.
	ErrRevoked = errs.ErrRevoked
	// ErrNotDurable is a Persist of memory that a power cut would lose.
	ErrNotDurable = errs.ErrNotDurable
	// ErrTooLarge is a size or a count over its limit.
	ErrTooLarge = errs.ErrTooLarge
	// ErrUnauthorized is a peer with another key.
	ErrUnauthorized = errs.ErrUnauthorized
	// ErrPeerLost is a peer that is dead, frozen or cut off, or that has left.
	ErrPeerLost = errs.ErrPeerLost
	// ErrUncertain is a write, an atomic or a message that failed but may have
	// been applied, a write in part.
	ErrUncertain = errs.ErrUncertain
	// ErrSkipped is an operation that was ordered after one that failed.
	ErrSkipped = errs.ErrSkipped
	// ErrClosed is the use of something after its Close.
	ErrClosed = errs.ErrClosed
	// ErrNotNative is an operation that [Config.RequireNative] keeps from being
	// emulated. [errors.As] finds the [Finding] that says why it would be.
	ErrNotNative = errs.ErrNotNative
	// ErrStorage is memory that is not there: its file was truncated, or its disk is full or failing.
	ErrStorage = errs.ErrStorage
)

// An OpError is the failure of one operation. Op is its number on its queue, or
// 0 for a blocking call, and Err is the cause. Action, Region, Peer and Offset
// say what it was. A wait joins those of its operations with [errors.Join]:
// the first 32, and one more for each further kind of failure.
type OpError = queue.OpError
