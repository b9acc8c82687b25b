// Package tcp carries the engine over TCP: on connections of its own, or else
// within the encrypted control connection.
package tcp

import (
	"context"
	"errors"
	"net"
	"syscall"

	"github.com/yonder-rdma/yonder/internal/sys"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// Sockets gives each lane its own connection, in the clear.
var Sockets = transport.Transport{Name: "tcp", ID: "tcp", Connect: connect}

// Tunnel needs nothing but the control connection, so it always works.
var Tunnel = transport.Transport{Name: "tcp", ID: "tls", Encrypts: true, Connect: tunnel}

// tunnelCopies are into the queue of records, and through TLS at each end.
const tunnelCopies = 3

func tunnel(_ context.Context, m transport.Meeting) (*transport.Conn, error) {
	return &transport.Conn{Channel: m.Tunnel(), Copies: tunnelCopies, Device: "the control connection"}, nil
}

func connect(ctx context.Context, m transport.Meeting) (*transport.Conn, error) {
	sockets, err := m.Connections(ctx, 2*transport.Lanes)
	conn := &transport.Conn{}
	for _, socket := range sockets {
		s, serr := newStream(socket)
		if serr == nil {
			conn.Streams = append(conn.Streams, s)
		}
		err = errors.Join(err, serr)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// newStream takes the socket away from Go's poller.
func newStream(c net.Conn) (*stream, error) {
	defer c.Close()
	socket, ok := c.(syscall.Conn)
	if !ok {
		return nil, errors.New("the connection is not a socket")
	}
	fd, err := sys.Dup(socket)
	return &stream{fd: fd}, err
}
