package transport

import (
	"context"
	"encoding/json"
	"errors"
	"net"
)

// A Negotiation is what the control connection offers to one call of Connect, which negotiates a transport with the other end.
type Negotiation interface {
	// IsDialer reports whether this is the end that dialled.
	IsDialer() bool
	// Plaintext reports whether both ends allow data to cross an ordinary network in the clear.
	Plaintext() bool
	// Swap sends mine and returns what the other end gave to its Swap. It fails
	// if Connect has ended there instead.
	Swap(ctx context.Context, mine []byte) ([]byte, error)
	// Secret returns 32 bytes that only the two ends know, and that differ by label.
	Secret(label string) []byte
	// Connections makes n more connections between the ends, through the port
	// that was dialled. Both ends call it, and get them in the same order.
	Connections(ctx context.Context, n int) ([]DataConn, error)
	// Tunnel returns a channel within the control connection itself.
	Tunnel() Channel
	// SideChannel returns a channel within the control connection for the transport's
	// own use, which keeps its messages in order with each other and with Swap.
	SideChannel() SideChannel
	// Peer returns the peer's address.
	Peer() string
	// Local returns this end's address in the control connection.
	Local() net.Addr
}

// A DataConn is a further connection of a session.
type DataConn struct {
	net.Conn
	// Send and Receive are the secrets for its records. They are nil where data may travel in the clear.
	Send, Receive []byte
}

// Swap is Negotiation.Swap for values that travel as JSON.
func Swap[T any](ctx context.Context, m Negotiation, mine T) (theirs T, err error) {
	text, _ := json.Marshal(mine)
	if text, err = m.Swap(ctx, text); err == nil && json.Unmarshal(text, &theirs) != nil {
		err = errors.New("the peer's part in the trial is malformed")
	}
	return theirs, err
}

// An SideChannel lasts as long as its session. Neither its methods nor deliver may block.
type SideChannel interface {
	// Send copies the parts into one message.
	Send(parts ...[]byte)
	Start(deliver func(msg []byte))
	Close()
	// Fail ends the session.
	Fail(error)
}
