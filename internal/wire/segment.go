package wire

import (
	"encoding/binary"
	"errors"
)

// SegmentHeader is the size of a segment without its data.
const SegmentHeader = 9

// A Segment is a piece of one of the streams that share a channel of messages.
// With no data it is an acknowledgement: its sender has consumed that stream up to Offset.
type Segment struct {
	Stream uint8
	Offset uint64
	Data   []byte
}

// Append appends the segment to b.
func (s Segment) Append(b []byte) []byte {
	return append(binary.LittleEndian.AppendUint64(append(b, s.Stream), s.Offset), s.Data...)
}

// ParseSegment decodes a segment, whose Data is then part of b.
func ParseSegment(b []byte) (Segment, error) {
	if len(b) < SegmentHeader {
		return Segment{}, errors.New("a segment is cut short")
	}
	return Segment{b[0], binary.LittleEndian.Uint64(b[1:]), b[SegmentHeader:]}, nil
}
