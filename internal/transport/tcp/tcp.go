// Package tcp carries the engine over TCP: on connections of its own, or else
// within the encrypted control connection.
package tcp

import (
	"context"
	"errors"
	"syscall"

	"github.com/yonder-rdma/yonder/internal/sys"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire/aead"
)

// Sockets gives each lane its own connection, which is encrypted unless the session allows it to be clear.
var Sockets = transport.Transport{Name: "tcp", ID: "tcp", Confidential: true, Connect: connect}

// Tunnel needs nothing but the control connection, so it always works.
var Tunnel = transport.Transport{Name: "tcp", ID: "tls", Confidential: true, Connect: tunnel}

// tunnelCopies are into the queue of records, and through TLS at each end.
const tunnelCopies = 3

func tunnel(_ context.Context, m transport.Meeting) (*transport.Conn, error) {
	return &transport.Conn{Channel: m.Tunnel(), Copies: tunnelCopies, Encrypted: true, Device: "the control connection"}, nil
}

func connect(ctx context.Context, m transport.Meeting) (*transport.Conn, error) {
	streams, err := openStreams(ctx, m, 2*transport.Lanes)
	if err != nil {
		return nil, err
	}
	conn := &transport.Conn{Streams: streams, Widen: openStreams}
	if _, encrypted := streams[0].(*encryptedStream); encrypted {
		conn.Encrypted, conn.Copies = true, encryptedCopies
	}
	return conn, nil
}

func openStreams(ctx context.Context, m transport.Meeting, n int) (streams []transport.Stream, err error) {
	sockets, err := m.Connections(ctx, n)
	for _, socket := range sockets {
		s, serr := newStream(socket)
		if serr == nil {
			streams = append(streams, s)
		}
		err = errors.Join(err, serr)
	}
	if err != nil {
		(&transport.Conn{Streams: streams}).Close()
		return nil, err
	}
	return streams, nil
}

// newStream takes the socket away from Go's poller.
func newStream(c transport.DataConn) (transport.Stream, error) {
	defer c.Close()
	socket, ok := c.Conn.(syscall.Conn)
	if !ok {
		return nil, errors.New("the connection is not a socket")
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
