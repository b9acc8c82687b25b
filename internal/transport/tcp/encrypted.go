package tcp

import (
	"sync"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire/aead"
)

// encryptedCopies are through the cipher at each end, and to the destination once the bytes are known to be authentic.
const encryptedCopies = 3

// These hold records on their way to and from a socket. They are small enough to stay in
// a core's cache, and a stream has one only while it holds bytes.
type (
	// A sendBuffer is sent while the next is being sealed. It fits one of the kernel's segmentation
	// offload packets at the usual MTUs. Just over that, each would be followed by a tiny one.
	sendBuffer    [62000]byte
	receiveBuffer [4 * aead.MaxRecord]byte
)

var (
	spareSendBuffers    = sync.Pool{New: func() any { return new(sendBuffer) }}
	spareReceiveBuffers = sync.Pool{New: func() any { return new(receiveBuffer) }}
)

// minRoom is the least of a sendBuffer that is worth another record.
const minRoom = directFrom + aead.Overhead

// An encryptedStream carries its bytes in authenticated records.
//
// Write takes bytes by sealing them, so it may take more than the socket does.
// The rest goes out with any later Read or Write, and Watch waits for room for it.
type encryptedStream struct {
	socket  *stream
	ciphers *aead.Duplex
	vector  [1][]byte

	out       *sendBuffer    // that ciphers.Unsent lies in, or nil
	in        *receiveBuffer // that the next two lie in, or nil
	received  []byte         // records that have not been opened; the last may be incomplete
	plaintext []byte         // what is left of the record before them
}

func (s *encryptedStream) Write(bufs [][]byte) (total int, err error) {
	source := cursor{bufs: bufs}
	for faulted := false; ; {
		held, err := s.Flush()
		if err != nil {
			return 0, err
		}
		if faulted && total == 0 {
			return 0, transport.ErrFault
		}
		if faulted || source.done() || held {
			return total, nil
		}
		s.out = spareSendBuffers.Get().(*sendBuffer)
		filled := 0
		faulted = !memops.Guard(func() {
			for !source.done() && len(s.out)-filled >= minRoom {
				plaintext := source.nextPlaintext(s.out[filled+aead.HeaderSize:][:len(s.out)-filled-aead.Overhead])
				filled += s.ciphers.Seal(s.out[filled:], plaintext)
				total += len(plaintext)
			}
		})
		s.ciphers.Unsent = s.out[:filled]
	}
}

// Flush sends what it can of the sealed bytes.
func (s *encryptedStream) Flush() (held bool, err error) {
	if len(s.ciphers.Unsent) > 0 {
		s.vector[0] = s.ciphers.Unsent
		n, err := s.socket.Write(s.vector[:])
		s.vector[0], s.ciphers.Unsent = nil, s.ciphers.Unsent[n:]
		if err != nil || len(s.ciphers.Unsent) > 0 {
			return len(s.ciphers.Unsent) > 0, err
		}
	}
	if s.out != nil {
		spareSendBuffers.Put(s.out)
	}
	s.out, s.ciphers.Unsent = nil, nil
	return false, nil
}

// Read gives no byte to a buffer before its record has been authenticated, since the buffer may be a region's.
func (s *encryptedStream) Read(bufs [][]byte) (total int, err error) {
	defer s.releaseInput()
	if len(s.ciphers.Unsent) > 0 {
		// If the connection has failed, the replies that came before still count, and a later receive says why.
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
	destination := cursor{bufs: bufs}
	mapped := memops.Guard(func() {
		for !destination.done() && s.readable() {
			if len(s.plaintext) == 0 && !s.open() {
				err = aead.ErrForged
				return
			}
			n := destination.fill(s.plaintext)
			s.plaintext, total = s.plaintext[n:], total+n
		}
	})
	if !mapped && total == 0 {
		return 0, transport.ErrFault
	}
	return total, err
}

// readable reports whether Read has something to give without the socket.
func (s *encryptedStream) readable() bool {
	return len(s.plaintext) > 0 || aead.Next(s.received) != nil
}

// receive adds what the socket has to the incomplete record, if there is one.
func (s *encryptedStream) receive() (int, error) {
	if s.in == nil {
		s.in = spareReceiveBuffers.Get().(*receiveBuffer)
	}
	kept := copy(s.in[:], s.received)
	s.vector[0] = s.in[kept:]
	n, err := s.socket.Read(s.vector[:])
	s.vector[0], s.received = nil, s.in[:kept+n]
	return n, err
}

// open makes the next record the plaintext, and reports whether it is authentic.
func (s *encryptedStream) open() bool {
	record := aead.Next(s.received)
	plaintext := s.ciphers.Open(record)
	if len(plaintext) <= s.ciphers.Consumed {
		return false
	}
	s.received, s.plaintext, s.ciphers.Consumed = s.received[len(record):], plaintext[s.ciphers.Consumed:], 0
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
