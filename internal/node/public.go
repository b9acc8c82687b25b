package node

import (
	"reflect"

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

// Convert copies a value between a public type and its internal twin, in either direction. The twins
// have fields of the same names, but Go cannot convert them if those fields are themselves twins.
// It uses reflection, so it is not for the path of an operation that succeeds.
func Convert[To any](from any) (to To) {
	assign(reflect.ValueOf(&to).Elem(), reflect.ValueOf(from))
	return to
}

func assign(to, from reflect.Value) {
	switch {
	case from.CanConvert(to.Type()):
		to.Set(from.Convert(to.Type()))
	case to.Kind() == reflect.Pointer:
		to.Set(reflect.New(to.Type().Elem()))
		assign(to.Elem(), from.Elem())
	case to.Kind() == reflect.Slice:
		to.Grow(from.Len())
		to.SetLen(from.Len())
		for i := range from.Len() {
			assign(to.Index(i), from.Index(i))
		}
	default:
		for field, value := range to.Fields() {
			assign(value, from.FieldByName(field.Name))
		}
	}
}

// PublicError returns err with each diag.Finding and *queue.OpError in its tree replaced by the public
// type. The text and the shape of the tree stay the same. Every error passes through it on its way
// to a user, as PublicError[yonder.Finding, *yonder.OpError](err).
func PublicError[Finding, OpError error](err error) error {
	public, _ := replace[Finding, OpError](err)
	return public
}

// replace also reports whether it replaced anything. If not, it returns err itself.
func replace[Finding, OpError error](err error) (error, bool) {
	switch e := err.(type) {
	case diag.Finding:
		return Convert[Finding](e), true
	case *queue.OpError:
		failed := *e
		failed.Err = PublicError[Finding, OpError](e.Err)
		return Convert[OpError](&failed), true
	case interface{ Unwrap() error }:
		if cause, replaced := replace[Finding, OpError](e.Unwrap()); replaced {
			return &wrapError{err, cause}, true
		}
	case interface{ Unwrap() []error }:
		var causes []error
		anyReplaced := false
		for _, inner := range e.Unwrap() {
			cause, replaced := replace[Finding, OpError](inner)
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
