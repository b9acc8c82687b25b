package progressthread

import (
	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/wire/aead"
)

// visitEncrypted is visitClear for a socket that carries records. It runs only where canDecrypt is true.
//
// A record leaves the socket once all of it has been served. Of one that goes on with a request
// for the engine, the ciphers remember how much has been, and the engine opens it again.
func (s *Thread) visitEncrypted(fd int, ciphers *aead.Duplex) (replied int) {
	if ciphers.Sealer.NeedsNewKey() {
		return 0 // A new key takes an allocation.
	}
	arrived := s.records[:transfer(unix.SYS_RECVFROM, fd, s.records[:], unix.MSG_PEEK)]
	requests, opened := decrypt(ciphers, arrived, bytesOf(&s.in)[:])
	consumed, taken := ciphers.Consumed+s.serveAll(requests), 0
	for ; opened > 0; opened-- {
		record := aead.Next(arrived[taken:])
		if consumed < len(record)-aead.Overhead {
			break
		}
		consumed, taken = consumed-(len(record)-aead.Overhead), taken+len(record)
	}
	ciphers.Rewind(opened)
	ciphers.Consumed = consumed
	transfer(unix.SYS_RECVFROM, fd, arrived[:taken], 0)
	if s.to > 0 {
		s.send(fd, s.records[:ciphers.Seal(s.records[:], bytesOf(&s.out)[:s.to])])
	}
	return s.to
}

// decrypt fills room with the bytes of the records that have not been consumed, and says how many
// records it has opened. It stops at one that is incomplete or forged, or that needs a new key.
func decrypt(ciphers *aead.Duplex, records, room []byte) (requests []byte, opened int) {
	filled, skip := 0, ciphers.Consumed
	for filled < len(room) && !ciphers.Opener.NeedsNewKey() {
		record := aead.Next(records)
		if record == nil {
			break
		}
		plaintext := ciphers.Open(record)
		if plaintext == nil {
			break
		}
		filled += copy(room[filled:], plaintext[min(skip, len(plaintext)):])
		records, skip, opened = records[len(record):], 0, opened+1
	}
	return room[:filled], opened
}
