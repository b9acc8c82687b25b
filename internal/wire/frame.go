package wire

import (
	"encoding/binary"
	"errors"
)

// These are the sizes and limits of a frame.
const (
	HeaderSize = 16
	// MinRequest is a header and one offset, the least that any request holds.
	MinRequest = HeaderSize + 8
	MaxCount   = 1024
	MaxPayload = 1 << 20
	// PersistSize is the payload of a Persist: its length, and its id.
	PersistSize = 16
)

// A Frame is a run of operations of one kind and size on one region. Its
// request is the header, Count offsets and Count payloads. Its reply is Count
// payloads and a Trailer, so the sender knows the reply's shape beforehand
// and can receive it straight into its callers' buffers.
type Frame struct {
	Kind   Kind
	Count  int
	Size   int
	Region uint64
}

// Append appends the frame's header to b.
func (f Frame) Append(b []byte) []byte {
	b = binary.LittleEndian.AppendUint64(b, uint64(f.Kind)|uint64(f.Count)<<16|uint64(f.Size)<<32)
	return binary.LittleEndian.AppendUint64(b, f.Region)
}

// errMalformedFrame has no details, because ParseFrame must not allocate.
var errMalformedFrame = errors.New("malformed request")

// ParseFrame decodes a header of HeaderSize bytes, and checks it against the limits.
//
//go:nosplit
func ParseFrame(b []byte) (Frame, error) {
	header := Words(b[:HeaderSize])
	w := header[0]
	f := Frame{Kind: Kind(w), Count: int(uint16(w >> 16)), Size: int(w >> 32), Region: header[1]}
	ok := b[NarrowAt] == 0 || b[NarrowAt] == 1 && f.Count%2 == 0
	ok = ok && f.Count >= 1 && f.Count <= MaxCount && f.Count*f.Size <= MaxPayload
	switch k := f.Kind; {
	case k == Read || k == Write:
	case k.IsAtomic():
		ok = ok && f.Size == 8
	case k == Persist:
		ok = ok && f.Size == PersistSize && f.Count == 1
	case k == Persisted:
		ok = ok && f.Size == len(Outcome{}) && f.Count == 1
	case k == Ping:
		ok = ok && f.Size == 0 && f.Count == 1
	default:
		ok = ok && k.IsMessage() && f.Count == 1
	}
	if !ok {
		return Frame{}, errMalformedFrame
	}
	return f, nil
}

// Sends returns the payload bytes in the request.
//
//go:nosplit
func (f Frame) Sends() int { return f.Count * f.Kind.Sends(f.Size) }

// Returns returns the payload bytes in the reply.
//
//go:nosplit
func (f Frame) Returns() int { return f.Count * f.Kind.Returns(f.Size) }
