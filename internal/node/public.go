package node

import (
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/queue"
)

// A Box holds the internal value behind a public type. The public type embeds the Box under an
// unexported alias, and reaches the value as element 0. An array has no fields or exported methods
// to promote, so nothing of the value shows in the public API.
type Box[T any] [1]T

func (b *Box[T]) unbox() *T { return &b[0] }

// Boxed is a pointer to a public type that embeds a Box[T], such as *yonder.Region.
type Boxed[T any] interface{ unbox() *T }

// Unbox returns the internal value behind a public one.
func Unbox[T any](public Boxed[T]) *T { return public.unbox() }

// This package cannot import the public types, so these constraints describe them.
type (
	publicFinding interface {
		error
		~struct {
			ID       string `json:"id"`
			Evidence string `json:"evidence"`
			Fix      string `json:"fix"`
		}
	}
	publicOpError[Op any] interface {
		~struct {
			Op                   Op
			Action, Region, Peer string
			Offset               int64
			Err                  error
		}
	}
	errorPointer[T any] interface {
		error
		*T
	}
)

// PublicError returns err with each diag.Finding and *queue.OpError in its tree replaced by the public
// type. The text and the shape of the tree stay the same. Every error passes through it on its way
// to a user, as PublicError[yonder.Finding, yonder.OpError](err).
func PublicError[F publicFinding, E publicOpError[Op], P errorPointer[E], Op ~uint64](err error) error {
	converted, _ := convert[F, E, P](err)
	return converted
}

// convert also reports whether it replaced anything. If not, it returns err itself.
func convert[F publicFinding, E publicOpError[Op], P errorPointer[E], Op ~uint64](err error) (error, bool) {
	switch e := err.(type) {
	case diag.Finding:
		return F{ID: string(e.ID), Evidence: e.Evidence, Fix: e.Fix}, true
	case *queue.OpError:
		cause := PublicError[F, E, P](e.Err)
		return P(&E{Op: Op(e.Op), Action: e.Action, Region: e.Region, Peer: e.Peer, Offset: e.Offset, Err: cause}), true
	case interface{ Unwrap() error }:
		if cause, replaced := convert[F, E, P](e.Unwrap()); replaced {
			return &wrapError{err, cause}, true
		}
	case interface{ Unwrap() []error }:
		var causes []error
		anyReplaced := false
		for _, inner := range e.Unwrap() {
			cause, replaced := convert[F, E, P](inner)
			causes = append(causes, cause)
			anyReplaced = anyReplaced || replaced
		}
		if anyReplaced {
			return &joinError{err, causes}, true
		}
	}
	return err, false
}

// wrapError has the text of the embedded error, and another cause.
type wrapError struct {
	error
	cause error
}

func (e *wrapError) Unwrap() error { return e.cause }

// joinError has the text of the embedded error, and other causes.
type joinError struct {
	error
	causes []error
}

func (e *joinError) Unwrap() []error { return e.causes }
