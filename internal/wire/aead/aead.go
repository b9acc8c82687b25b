// Package aead encrypts and authenticates the records of a data connection, with
// the standard library's AES-128-GCM. It follows TLS 1.3: each direction has its
// own key, a record's nonce is its number, and keys are renewed after a fixed number of records.
// docs/protocol.md has the format.
package aead

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"reflect"
)

// A record is a header with the length of the plaintext, as many bytes of ciphertext, and a tag.
const (
	HeaderSize   = 4
	tagSize      = 16
	Overhead     = HeaderSize + tagSize
	MaxPlaintext = 64 << 10
	MaxRecord    = MaxPlaintext + Overhead
)

// recordsPerKey keeps a key to 2^34 blocks, which is within the limit of RFC 8446, section 5.5.
const recordsPerKey = 1 << 22

// ErrForged is the error of a record that the peer did not send, or sent at another place in the stream.
var ErrForged = errors.New("a data connection has carried bytes that fail authentication: something on the network corrupts or forges packets")

// A Duplex holds the ciphers for both directions of one connection. Only one goroutine or thread may use it at a time.
type Duplex struct {
	Sealer
	Opener
	// Unsent holds sealed bytes that the socket has not yet taken. They must be sent as they are, since their nonces are used up.
	Unsent []byte
	// Consumed counts the bytes at the start of the next record's plaintext that the progress thread has already served.
	Consumed int
}

// New returns the ciphers for two secrets, which must be used for nothing else.
func New(send, receive []byte) (*Duplex, error) {
	d := &Duplex{}
	if err := errors.Join(d.Sealer.setKey(send), d.Opener.setKey(receive)); err != nil {
		return nil, err
	}
	return d, nil
}

// Builtin reports whether the cipher is Go's own, which neither allocates nor calls C. Some toolchains replace it.
func (d *Duplex) Builtin() bool {
	t := reflect.TypeOf(d.Sealer.gcm)
	return t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "crypto/internal/fips140/aes/gcm"
}

// A direction is the key and the record count of one direction.
type direction struct {
	gcm        cipher.AEAD
	nextSecret []byte
	records    uint64 // sealed or opened under this key
	nonce      [12]byte
}

func (d *direction) setKey(secret []byte) error {
	const keySize, secretSize = 16, 32
	material, err := hkdf.Expand(sha256.New, secret, "yonder records", keySize+secretSize)
	if err != nil {
		return err
	}
	block, err := aes.NewCipher(material[:keySize])
	if err != nil {
		return err
	}
	d.gcm, err = cipher.NewGCM(block)
	d.nextSecret = material[keySize:]
	d.records = 0
	return err
}

// NeedsNewKey reports whether the next record needs a new key. Seal and Open allocate only for such a record.
func (d *direction) NeedsNewKey() bool { return d.records == recordsPerKey }

// prepare sets the key and the nonce for the next record.
func (d *direction) prepare() {
	if d.NeedsNewKey() {
		if err := d.setKey(d.nextSecret); err != nil {
			panic(err) // The same calls have worked for the first key.
		}
	}
	binary.LittleEndian.PutUint64(d.nonce[:], d.records)
}

// A Sealer encrypts one direction's records.
type Sealer struct{ direction }

// Seal writes a record with the plaintext to dst, and returns its size. The plaintext has 1 to MaxPlaintext bytes.
// It may lie within dst only if it begins at HeaderSize.
//
// If reading the plaintext faults, the record does not count, and no byte of dst may be sent.
func (s *Sealer) Seal(dst, plaintext []byte) int {
	s.prepare()
	dst = dst[:len(plaintext)+Overhead]
	binary.LittleEndian.PutUint32(dst, uint32(len(plaintext)))
	s.gcm.Seal(dst[HeaderSize:HeaderSize], s.nonce[:], plaintext, nil) // The tag covers the length.
	s.records++
	return len(dst)
}

// An Opener checks and decrypts one direction's records.
type Opener struct{ direction }

// Next returns the record at the start of b, or nil if it is incomplete.
// If the length is invalid, Next returns just the header, which Open then refuses.
func Next(b []byte) []byte {
	if len(b) < HeaderSize {
		return nil
	}
	n := binary.LittleEndian.Uint32(b)
	switch {
	case n == 0 || n > MaxPlaintext:
		return b[:HeaderSize]
	case len(b) < int(n)+Overhead:
		return nil
	}
	return b[:n+Overhead]
}

// Open decrypts a record from Next in place. It returns the plaintext, or nil if the record is not authentic.
func (o *Opener) Open(record []byte) []byte {
	o.prepare()
	plaintext, err := o.gcm.Open(record[HeaderSize:HeaderSize], o.nonce[:], record[HeaderSize:], nil)
	if err != nil {
		return nil
	}
	o.records++
	return plaintext
}

// Rewind makes Open expect the last n records again. None of them may have needed a new key.
func (o *Opener) Rewind(n int) { o.records -= uint64(n) }
