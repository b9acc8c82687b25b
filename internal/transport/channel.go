package transport

import (
	"errors"
	"math/bits"
	"sync"
)

// A Channel delivers messages whole and reliably, in any order, and perhaps twice.
type Channel interface {
	// MaxMessage is from 512 bytes to 64 KiB, and may change.
	MaxMessage() int
	// Send takes msg, frees it when it is done with it, and never blocks. The engine bounds what is in flight.
	Send(msg *Message)
	// Start has deliver called with each message, which is valid only for the call's duration.
	Start(deliver func(msg []byte))
	Close()
}

// MaxHeld limits the bytes that a Channel holds for sending. The engine's windows keep it well
// below that, unless the peer acknowledges messages that it has not received.
const MaxHeld = 16 << 20

// ErrHeld ends the session of a peer that has made a Channel exceed MaxHeld.
var ErrHeld = errors.New("it does not take its messages")

// A Polled is a Channel whose messages can be fetched by whoever waits for them.
type Polled interface {
	// Poll delivers what has arrived.
	Poll()
	// Sleep says that the caller has stopped polling, and still waits.
	Sleep()
}

// MaxMessage limits a Message.
const MaxMessage = 64 << 10

// A Message is a pooled buffer. Its ownership passes to Send, which saves a copy.
type Message struct{ Bytes []byte }

// spareMessages has a pool for each power of two.
var spareMessages [17]sync.Pool

// NewMessage returns a message of n bytes, which are not cleared.
func NewMessage(n int) *Message {
	class := bits.Len(uint(max(n, 64) - 1))
	m, ok := spareMessages[class].Get().(*Message)
	if !ok {
		m = &Message{make([]byte, 1<<class)}
	}
	m.Bytes = m.Bytes[:n]
	return m
}

// Free ends the use of the message.
func (m *Message) Free() { spareMessages[bits.Len(uint(cap(m.Bytes)-1))].Put(m) }
