package wire

import (
	"encoding/base32"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// A NodeID names one run of a node. It is the hash of a random key that the node makes when it opens.
type NodeID [16]byte

// MarshalText encodes the id in hexadecimal.
func (id NodeID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText is the inverse of MarshalText.
func (id *NodeID) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(id)) {
		return fmt.Errorf("a node id of %d characters", len(text))
	}
	_, err := hex.Decode(id[:], text)
	return err
}

// A Handle names one region of one run of one node.
type Handle struct {
	Node   NodeID
	Region uint64
}

const (
	handleFormat = 1
	handleSize   = 1 + 16 + 8 + 4
	handlePrefix = "yonder-"
)

// Base 32 survives a change of case, and needs no quoting in a shell or a URL.
var handleText = base32.StdEncoding.WithPadding(base32.NoPadding)

// Binary encodes the handle, with a checksum.
func (h Handle) Binary() []byte {
	b := binary.LittleEndian.AppendUint64(append([]byte{handleFormat}, h.Node[:]...), h.Region)
	return binary.LittleEndian.AppendUint32(b, crc32.ChecksumIEEE(b))
}

// Text encodes the handle as one word.
func (h Handle) Text() string {
	return handlePrefix + strings.ToLower(handleText.EncodeToString(h.Binary()))
}

// ParseHandle is the inverse of Binary.
func ParseHandle(b []byte) (Handle, error) {
	body := b[:max(len(b)-4, 0)]
	intact := len(body) > 0 && crc32.ChecksumIEEE(body) == binary.LittleEndian.Uint32(b[len(body):])
	switch {
	case intact && b[0] != handleFormat:
		return Handle{}, fmt.Errorf("the handle has format %d, which needs a later Yonder", b[0])
	case len(b) != handleSize:
		return Handle{}, fmt.Errorf("the handle is damaged: it has %d bytes, not %d", len(b), handleSize)
	case !intact:
		return Handle{}, errors.New("the handle is damaged: its checksum is wrong")
	}
	return Handle{NodeID(b[1:17]), binary.LittleEndian.Uint64(b[17:])}, nil
}

// ParseHandleText is the inverse of Text, for text as people paste it.
func ParseHandleText(text []byte) (Handle, error) {
	clean, isText := sanitize.Pasted(text)
	if isText && clean == "" {
		return Handle{}, errors.New("the handle is damaged: it is empty")
	}
	word, ok := strings.CutPrefix(strings.ToLower(strings.Join(strings.Fields(clean), "")), handlePrefix)
	if !ok {
		return Handle{}, fmt.Errorf("the handle is damaged: it does not begin with %q", handlePrefix)
	}
	word = strings.ToUpper(word)
	b, err := handleText.DecodeString(word)
	// The last character has spare bits, which the checksum does not cover.
	if err != nil || handleText.EncodeToString(b) != word {
		return Handle{}, errors.New("the handle is damaged: a character is wrong or missing")
	}
	return ParseHandle(b)
}
