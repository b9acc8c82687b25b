package control

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder/internal/control/key"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/sanitize"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// Connections opens count data connections. They are numbered through the whole session, so that no two have the same secrets.
func (n *negotiation) Connections(ctx context.Context, count int) ([]transport.DataConn, error) {
	first := n.dataConnsTried
	n.dataConnsTried += count
	connect := n.accept
	if n.isDialer {
		connect = n.dial
	}
	sockets, err := connect(ctx, first, count)
	conns := make([]transport.DataConn, len(sockets))
	for i, socket := range sockets {
		conns[i].Conn = socket
		if !n.plaintext {
			label := fmt.Sprint("data ", first+i, " from ")
			conns[i].Send = key.EndSecret(n.conn.tls, label, n.isDialer)
			conns[i].Receive = key.EndSecret(n.conn.tls, label, !n.isDialer)
		}
	}
	return conns, err
}

// tokens returns what the dialer sends on data connection i, and what the listener answers.
func (n *negotiation) tokens(i int) (t, proof token) {
	secret := n.Secret(fmt.Sprint("data ", i))
	return token(secret[:16]), token(secret[16:])
}

func (n *negotiation) dial(ctx context.Context, first, count int) ([]net.Conn, error) {
	if _, err := n.Swap(ctx, nil); err != nil { // The listener now expects the connections.
		return nil, err
	}
	// A host name may have several addresses, so dial the one that the control connection reached.
	addr := n.conn.tls.RemoteAddr().String()
	conns := make([]net.Conn, count)
	errs := make([]error, count)
	var dialing sync.WaitGroup
	for i := range count {
		dialing.Go(func() { conns[i], errs[i] = n.dialDataConn(ctx, addr, first+i) })
	}
	dialing.Wait()
	if err := cmp.Or(errs...); err != nil {
		return allOrNone(conns, diag.Finding{
			ID:       diag.DataConnectionRefused,
			Evidence: fmt.Sprintf("a further connection to %s did not reach the same node: %s", addr, sanitize.Text(err.Error())),
			Fix:      "dial the node itself, or have the load balancer keep each client on one node",
		})
	}
	_, err := n.Swap(ctx, nil)
	return allOrNone(conns, err)
}

func (n *negotiation) dialDataConn(ctx context.Context, addr string, i int) (net.Conn, error) {
	c, err := n.endpoint.Dial(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = c.SetDeadline(time.Unix(1, 0)) })()
	t, want := n.tokens(i)
	var proof token
	_, err = c.Write(append([]byte(wire.DataMagic), t[:]...))
	if err == nil {
		_, err = io.ReadFull(c, proof[:])
	}
	if errors.Is(err, io.EOF) || err == nil && subtle.ConstantTimeCompare(proof[:], want[:]) != 1 {
		err = errors.New("what answered does not know this session")
	}
	return c, err
}

func (n *negotiation) accept(ctx context.Context, first, count int) ([]net.Conn, error) {
	arrived := make([]chan net.Conn, count)
	for i := range count {
		t, proof := n.tokens(first + i)
		arrived[i] = make(chan net.Conn, 1)
		n.endpoint.expected.Store(t, expectedConn{proof, arrived[i]})
	}
	_, err := n.Swap(ctx, nil) // The peer may dial now.
	if err == nil {
		_, err = n.Swap(ctx, nil) // The peer has dialed them all.
	}
	conns := make([]net.Conn, count)
	for i := range count {
		t, _ := n.tokens(first + i)
		if _, missing := n.endpoint.expected.LoadAndDelete(t); missing {
			err = cmp.Or(err, errors.New("a data connection did not arrive"))
		} else {
			conns[i] = <-arrived[i]
		}
	}
	return allOrNone(conns, err)
}

// allOrNone closes the connections if there is an error.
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

// A token is half of a data connection's secret. The dialer sends one half, and the listener answers with the other.
type token [16]byte

// An expectedConn is a data connection that a session waits for. Whoever deletes it from Endpoint.expected
// decides its outcome: the listener must then send the connection, whereas the session gives it up.
type expectedConn struct {
	proof   token
	arrived chan net.Conn
}
