package control

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/sanitize"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// Connections numbers the data connections through the whole session, so that no two have the same secrets.
func (m *meeting) Connections(ctx context.Context, n int) ([]transport.DataConn, error) {
	first := m.dataConns
	m.dataConns += n
	connect := m.accept
	if m.dialled {
		connect = m.dial
	}
	sockets, err := connect(ctx, first, n)
	conns := make([]transport.DataConn, len(sockets))
	for i, socket := range sockets {
		conns[i].Conn = socket
		if !m.clear {
			conns[i].Send, conns[i].Receive = m.recordSecret(first+i, m.dialled), m.recordSecret(first+i, !m.dialled)
		}
	}
	return conns, err
}

func (m *meeting) tokens(i int) (t, proof token) {
	secret := m.Secret(fmt.Sprint("data ", i))
	return token(secret[:16]), token(secret[16:])
}

func (m *meeting) recordSecret(i int, fromDialler bool) []byte {
	if fromDialler {
		return m.Secret(fmt.Sprint("data ", i, " from dialler"))
	}
	return m.Secret(fmt.Sprint("data ", i, " from listener"))
}

func (m *meeting) dial(ctx context.Context, first, n int) ([]net.Conn, error) {
	if _, err := m.Swap(ctx, nil); err != nil {
		return nil, err
	}
	// The address that the name led to, since it may lead to several.
	addr := m.line.conn.RemoteAddr().String()
	conns, errs := make([]net.Conn, n), make([]error, n)
	var dialling sync.WaitGroup
	for i := range n {
		dialling.Go(func() { conns[i], errs[i] = m.dialOne(ctx, addr, first+i) })
	}
	dialling.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return allOrNone(conns, diag.Finding{
			ID:       "data-connection-refused",
			Evidence: fmt.Sprintf("a further connection to %s did not reach the same node: %s", addr, sanitize.Text(errs[i].Error())),
			Fix:      "dial the node itself, or have the load balancer keep each client on one node",
		})
	}
	_, err := m.Swap(ctx, nil)
	return allOrNone(conns, err)
}

func (m *meeting) dialOne(ctx context.Context, addr string, i int) (net.Conn, error) {
	c, err := m.endpoint.Dial(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = c.SetDeadline(time.Unix(1, 0)) })()
	t, want := m.tokens(i)
	var proof token
	if _, err = c.Write(append([]byte(wire.DataMagic), t[:]...)); err == nil {
		_, err = io.ReadFull(c, proof[:])
	}
	if errors.Is(err, io.EOF) || err == nil && subtle.ConstantTimeCompare(proof[:], want[:]) != 1 {
		err = errors.New("what answered does not know this session")
	}
	return c, err
}

func (m *meeting) accept(ctx context.Context, first, n int) ([]net.Conn, error) {
	port := &m.endpoint.port
	for i := range n {
		port.expect(m.tokens(first + i))
	}
	_, err := m.Swap(ctx, nil) // The peer may dial now.
	if err == nil {
		_, err = m.Swap(ctx, nil) // It has.
	}
	conns := make([]net.Conn, n)
	for i := range n {
		t, _ := m.tokens(first + i)
		conns[i] = port.collect(t)
		if conns[i] == nil && err == nil {
			err = errors.New("a data connection did not arrive")
		}
	}
	return allOrNone(conns, err)
}

func allOrNone(conns []net.Conn, err error) ([]net.Conn, error) {
	if err == nil {
		return conns, nil
	}
	for _, c := range conns {
		if c != nil {
			c.Close()
		}
	}
	return nil, err
}
