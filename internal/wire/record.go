package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"slices"
)

// A Record is the type of a record on the control connection.
type Record uint8

// The records. Their values are part of the protocol.
const (
	RecordNote        Record = 1
	RecordSegment     Record = 2
	RecordSideChannel Record = 3
)

// MaxRecord is the limit on a record's body.
const MaxRecord = 256 << 10

// AppendRecord appends a record to b, whose body is the parts together.
func AppendRecord(b []byte, t Record, parts ...[]byte) []byte {
	start := len(b)
	b = append(b, 0, 0, 0, 0)
	for _, part := range parts {
		b = append(b, part...)
	}
	binary.LittleEndian.PutUint32(b[start:], uint32(t)|uint32(len(b)-start-4)<<8)
	return b
}

// ReadRecord reads one record, into buf if it has room.
func ReadRecord(r io.Reader, buf []byte) (Record, []byte, error) {
	buf = slices.Grow(buf[:0], 4)[:4]
	if _, err := io.ReadFull(r, buf); err != nil {
		return 0, nil, err
	}
	t := Record(buf[0])
	n := int(binary.LittleEndian.Uint32(buf) >> 8)
	if n > MaxRecord {
		return 0, nil, fmt.Errorf("a control record of %d bytes is over the limit of %d", n, MaxRecord)
	}
	buf = slices.Grow(buf[:0], n)[:n]
	_, err := io.ReadFull(r, buf)
	return t, buf, err
}
