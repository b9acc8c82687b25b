package yonder

import (
	"fmt"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Handle names one region for as long as it is open, and may travel by any
// channel. It is of use only to a holder of the key. Handles can be compared.
type Handle struct{ inner wire.Handle }

// String returns the handle as one word of text.
func (h Handle) String() string { return h.inner.Text() }

// MarshalText returns the same as String.
func (h Handle) MarshalText() ([]byte, error) { return []byte(h.inner.Text()), nil }

// MarshalBinary encodes the handle.
func (h Handle) MarshalBinary() ([]byte, error) { return h.inner.Binary(), nil }

// UnmarshalText decodes a handle, whatever blanks, quotes and line breaks it has
// picked up. A damaged one is an error, and leaves h as it was.
func (h *Handle) UnmarshalText(text []byte) error { return h.set(wire.ParseHandleText(text)) }

// UnmarshalBinary decodes a handle. A damaged one is an error, and leaves h as it was.
func (h *Handle) UnmarshalBinary(b []byte) error { return h.set(wire.ParseHandle(b)) }

func (h *Handle) set(inner wire.Handle, err error) error {
	if err != nil {
		return fmt.Errorf("yonder: %w", err)
	}
	h.inner = inner
	return nil
}
