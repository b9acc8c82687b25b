package tcp

import (
	"sync"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire/aead"
)

// encryptedCopies counts a payload's copies: one through the cipher at each end, and one to the destination once it is known to be authentic.
const encryptedCopies = 3

// These buffers hold records on their way to and from a socket. They are small enough to stay in
// a core's cache, and a stream keeps one only while there are bytes in it.
type (
	// A sendBuffer is sent while the next is being sealed. It fits one of the kernel's segmentation
	// offload packets at the usual MTUs. If it were slightly larger, a tiny packet would follow each.
	sendBuffer    [62000]byte
	receiveBuffer [4 * aead.MaxRecord]byte
)

var (
	spareSendBuffers    = sync.Pool{New: func() any { return new(sendBuffer) }}
	spareReceiveBuffers = sync.Pool{New: func() any { return new(receiveBuffer) }}
)

const (
	// sealInPlaceFrom is the size from which a buffer is sealed from where it lies. Smaller ones are first copied together.
	sealInPlaceFrom = 2 << 10
	// minRoom is the least free space in a sendBuffer that is worth another record.
	minRoom = sealInPlaceFrom + aead.Overhead
)

// An encryptedStream carries its bytes in authenticated records.
//
// Write accepts bytes by sealing them, so it may accept more than the socket takes.
// The rest goes out with any later Read or Write, and Watch waits for room for it.
type encryptedStream struct {
	socket  *stream
	ciphers *aead.Duplex
	vector  [1][]byte

	out       *sendBuffer    // holds ciphers.Unsent; nil while that is empty
	in        *receiveBuffer // holds received and plaintext; nil while they are empty
	received  []byte         // records that have not been opened; the last may be incomplete
	plaintext []byte         // the unread part of the record that was opened last
}

func (s *encryptedStream) Write(bufs [][]byte) (total int, err error) {
	source := memops.Cursor{Bufs: bufs}
	faulted := false
	for {
		held, err := s.Flush()
		if err != nil {
			return 0, err
		}
		if faulted && total == 0 {
			return 0, transport.ErrFault
		}
		if faulted || source.Done() || held {
			return total, nil
		}
		s.out = spareSendBuffers.Get().(*sendBuffer)
		filled := 0
		faulted = !memops.Guard(func() {
			for !source.Done() && len(s.out)-filled >= minRoom {
				plaintext := nextPlaintext(&source, s.out[filled+aead.HeaderSize:][:len(s.out)-filled-aead.Overhead])
				filled += s.ciphers.Seal(s.out[filled:], plaintext)
				total += len(plaintext)
			}
		})
		s.ciphers.Unsent = s.out[:filled]
	}
}

// nextPlaintext takes the bytes for one record from source, at most len(room) of them. They are part of a large buffer,
// or several small buffers copied into room. A small buffer that faults gets a record of its own, so that it fails alone.
func nextPlaintext(source *memops.Cursor, room []byte) []byte {
	joined := 0
	for !source.Done() {
		buf := source.Front()
		if len(buf) >= sealInPlaceFrom || joined+len(buf) > len(room) || !memops.Copy(room[joined:], buf) {
			break
		}
		joined += len(buf)
		source.Advance(len(buf))
	}
	if joined > 0 {
		return room[:joined]
	}
	part := source.Front()
	part = part[:min(len(part), len(room))]
	source.Advance(len(part))
	if !source.Done() {
		memops.Prefetch(source.Front()) // The next part arrives while the cipher works on this one.
	}
	return part
}

// Flush sends as many of the sealed bytes as the socket takes, and reports whether some are left.
func (s *encryptedStream) Flush() (held bool, err error) {
	if len(s.ciphers.Unsent) > 0 {
		s.vector[0] = s.ciphers.Unsent
		n, err := s.socket.Write(s.vector[:])
		s.vector[0] = nil
		s.ciphers.Unsent = s.ciphers.Unsent[n:]
		if err != nil || len(s.ciphers.Unsent) > 0 {
			return len(s.ciphers.Unsent) > 0, err
		}
	}
	if s.out != nil {
		spareSendBuffers.Put(s.out)
	}
	s.out = nil
	s.ciphers.Unsent = nil
	return false, nil
}

// Read authenticates a whole record before it copies any of it out, because the destination may be a region.
func (s *encryptedStream) Read(bufs [][]byte) (total int, err error) {
	defer s.releaseInput()
	if len(s.ciphers.Unsent) > 0 {
		// If the connection has failed, the replies that came before still count, and a later receive reports the error.
		_, _ = s.Flush()
	}
	if !s.readable() {
		n, err := s.receive()
		if n == 0 {
			return 0, err
		}
		if !s.readable() {
			return 0, transport.ErrIncomplete
		}
	}
	destination := memops.Cursor{Bufs: bufs}
	mapped := memops.Guard(func() {
		for !destination.Done() && s.readable() {
			if len(s.plaintext) == 0 && !s.open() {
				err = aead.ErrForged
				return
			}
			n := min(len(destination.Front()), len(s.plaintext))
			memops.Move(destination.Front(), s.plaintext)
			destination.Advance(n)
			s.plaintext = s.plaintext[n:]
			total += n
		}
	})
	if !mapped && total == 0 {
		return 0, transport.ErrFault
	}
	return total, err
}

// readable reports whether Read can return bytes without reading the socket.
func (s *encryptedStream) readable() bool {
	return len(s.plaintext) > 0 || aead.Next(s.received) != nil
}

// receive reads from the socket, and appends to the incomplete record if there is one.
func (s *encryptedStream) receive() (int, error) {
	if s.in == nil {
		s.in = spareReceiveBuffers.Get().(*receiveBuffer)
	}
	kept := copy(s.in[:], s.received)
	s.vector[0] = s.in[kept:]
	n, err := s.socket.Read(s.vector[:])
	s.vector[0] = nil
	s.received = s.in[:kept+n]
	return n, err
}

// open decrypts the next record, and reports whether it is authentic. It skips the bytes that the progress thread has served.
func (s *encryptedStream) open() bool {
	record := aead.Next(s.received)
	plaintext := s.ciphers.Open(record)
	if len(plaintext) <= s.ciphers.Consumed {
		return false
	}
	s.received = s.received[len(record):]
	s.plaintext = plaintext[s.ciphers.Consumed:]
	s.ciphers.Consumed = 0
	return true
}

func (s *encryptedStream) releaseInput() {
	if s.in != nil && len(s.received) == 0 && len(s.plaintext) == 0 {
		spareReceiveBuffers.Put(s.in)
		s.in, s.received, s.plaintext = nil, nil, nil
	}
}

func (s *encryptedStream) Watch(t *progress.Task, read, write bool) error {
	if read && s.readable() {
		t.Wake()
		return nil
	}
	return s.socket.Watch(t, read, write || len(s.ciphers.Unsent) > 0)
}

func (s *encryptedStream) Descriptor() (int, *aead.Duplex) {
	if s.in != nil || len(s.ciphers.Unsent) > 0 {
		return -1, nil
	}
	return s.socket.fd, s.ciphers
}

func (s *encryptedStream) Close() { s.socket.Close() }
