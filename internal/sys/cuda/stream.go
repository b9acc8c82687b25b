package cuda

import "errors"

// A Stream does its work in order, and does not wait for the default stream.
type Stream struct {
	in     Context
	Handle uintptr
}

// NewStream creates a stream in the context.
func (ctx Context) NewStream() (Stream, error) {
	handle, err := ctx.create(cuStreamCreate, nonBlocking, 0)
	return Stream{ctx, handle}, err
}

// Close destroys the stream once its work is done, and does not wait for that.
func (s Stream) Close() { _ = s.in.call(cuStreamDestroy, s.Handle, 0, 0, 0, 0) }

// Copy starts a copy. Each side must be device memory or pinned host memory.
func (s Stream) Copy(dst, src []byte) error {
	return s.in.call(cuMemcpyAsync, Pointer(dst), Pointer(src), uintptr(min(len(dst), len(src))), s.Handle, 0)
}

// Clear starts to fill device memory with zeros.
func (s Stream) Clear(b []byte) error {
	return s.in.call(cuMemsetD8Async, Pointer(b), 0, uintptr(len(b)), s.Handle, 0)
}

// After makes the stream's later work wait for the work that an event has recorded so far.
func (s Stream) After(event uintptr) error {
	return s.in.call(cuStreamWaitEvent, s.Handle, event, 0, 0, 0)
}

// Wait returns when the stream's work is done.
func (s Stream) Wait() error { return s.in.call(cuStreamSynchronize, s.Handle, 0, 0, 0, 0) }

// Done reports whether the stream's work is done, without waiting.
func (s Stream) Done() (bool, error) {
	err := s.in.call(cuStreamQuery, s.Handle, 0, 0, 0, 0)
	if failed, ok := errors.AsType[*Error](err); ok && failed.Result == notReady {
		return false, nil
	}
	return true, err
}
