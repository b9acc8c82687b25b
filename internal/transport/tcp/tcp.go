// Package tcp carries the engine's streams over TCP: on data connections of their own,
// or tunnelled through the control connection when those cannot be made.
package tcp

import (
	"context"
	"errors"
	"syscall"

	"github.com/yonder-rdma/yonder/internal/sys"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire/aead"
)

// Sockets gives each stream its own data connection, which is encrypted unless the session allows plaintext.
var Sockets = transport.Transport{Name: "tcp", ID: "tcp", Confidential: true, Connect: connect}

// Tunnel needs nothing but the control connection, so it always works.
var Tunnel = transport.Transport{Name: "tcp", ID: "tls", Confidential: true, Connect: tunnel}

// tunnelCopies counts a payload's copies: one into the queue of records, and one through TLS at each end.
const tunnelCopies = 3

func tunnel(_ context.Context, m transport.Negotiation) (*transport.Conn, error) {
	return &transport.Conn{Channel: m.Tunnel(), Copies: tunnelCopies, Encrypted: true, Device: "the control connection"}, nil
}

func connect(ctx context.Context, m transport.Negotiation) (*transport.Conn, error) {
	streams, err := openStreams(ctx, m, 2*transport.Lanes)
	if err != nil {
		return nil, err
	}
	conn := &transport.Conn{Streams: streams, AddStripes: openStreams}
	if _, encrypted := streams[0].(*encryptedStream); encrypted {
		conn.Encrypted = true
		conn.Copies = encryptedCopies
	}
	return conn, nil
}

func openStreams(ctx context.Context, m transport.Negotiation, n int) (streams []transport.Stream, err error) {
	sockets, err := m.Connections(ctx, n)
	for _, socket := range sockets {
		s, streamErr := newStream(socket)
		if streamErr == nil {
			streams = append(streams, s)
		}
		err = errors.Join(err, streamErr)
	}
	if err != nil {
		(&transport.Conn{Streams: streams}).Close()
		return nil, err
	}
	return streams, nil
}

// newStream moves the socket to a descriptor that Go's poller does not watch, and closes c.
func newStream(c transport.DataConn) (transport.Stream, error) {
	defer c.Close()
	socket, ok := c.Conn.(syscall.Conn)
	if !ok {
		return nil, errors.New("the data connection is not a socket")
	}
	fd, err := sys.Dup(socket)
	if err != nil {
		return nil, err
	}
	s := &stream{fd: fd}
	if c.Send == nil {
		return s, nil
	}
	ciphers, err := aead.New(c.Send, c.Receive)
	if err != nil {
		s.Close()
		return nil, err
	}
	return &encryptedStream{socket: s, ciphers: ciphers}, nil
}
