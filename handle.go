package yonder

import (
	"fmt"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Handle identifies one region for as long as the region is open. Send it to a peer by any
// means, and the peer passes it to [Peer.Attach]. It is useless without the key. Handles are comparable.
type Handle struct{ inner wire.Handle }

// String returns the handle as one word of text.
func (h Handle) String() string { return h.inner.Text() }

// MarshalText returns the same as String.
func (h Handle) MarshalText() ([]byte, error) { return []byte(h.inner.Text()), nil }

// MarshalBinary encodes the handle.
func (h Handle) MarshalBinary() ([]byte, error) { return h.inner.Binary(), nil }

// UnmarshalText decodes a handle, ignoring any blanks, quotes and line breaks in it.
// If the handle is damaged, it returns an error and leaves h unchanged.
func (h *Handle) UnmarshalText(text []byte) error { return h.set(wire.ParseHandleText(text)) }

// UnmarshalBinary decodes a handle. If the handle is damaged, it returns an error and leaves h unchanged.
func (h *Handle) UnmarshalBinary(b []byte) error { return h.set(wire.ParseHandle(b)) }

func (h *Handle) set(inner wire.Handle, err error) error {
	if err != nil {
		return fmt.Errorf("yonder: %w", err)
	}
	h.inner = inner
	return nil
}
