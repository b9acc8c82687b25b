package wire

import (
	"encoding/binary"
	"slices"
)

// A request may be narrow: its offsets then have 4 bytes each, and their count is even, so that what follows stays aligned.
// That is a quarter less of a batch of words, which is worth the conversion where each byte is encrypted.
const (
	// NarrowAt is the byte of a header that is 1 in a narrow request, and otherwise 0.
	NarrowAt = 1
	// narrowFrom is the count from which a request is made narrow.
	narrowFrom = 64
)

// OffsetsEnd returns where the offsets end in a request, whose header has been parsed as f.
func OffsetsEnd(request []byte, f Frame) int { return HeaderSize + 8*f.Count>>(request[NarrowAt]&1) }

// AppendOffsets appends offsets to a header. A lone one is moved on by skip, for a piece of a large operation.
// If narrow is set, it makes the request so where it can.
func AppendOffsets(header []byte, offs []uint64, skip uint64, narrow bool) []byte {
	if len(offs) == 1 {
		return binary.LittleEndian.AppendUint64(header, offs[0]+skip)
	}
	if narrow && len(offs) >= narrowFrom && len(offs)%2 == 0 {
		request := slices.Grow(header, 4*len(offs))[:HeaderSize+4*len(offs)]
		if narrowAll(Words(request[HeaderSize:]), offs) {
			request[NarrowAt] = 1
			return request
		}
	}
	return append(header, Bytes(offs)...)
}

// Offsets returns those of a request. They lie within it, or in room if it is narrow.
func Offsets(request []byte, f Frame, room *[MaxCount]uint64) []uint64 {
	words := Words(request[HeaderSize:OffsetsEnd(request, f)])
	if request[NarrowAt] == 0 {
		return words
	}
	widenAll(room[:f.Count], words)
	return room[:f.Count]
}
