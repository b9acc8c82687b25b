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

	"github.com/yonder-rdma/yonder/internal/finding"
	"github.com/yonder-rdma/yonder/internal/key"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A meeting is the trial of one transport, as the transport sees it.
type meeting struct {
	*Session
	name    string     // keeps the secrets of its connections apart from other meetings'
	id      string     // of the transport
	verdict *wire.Step // the peer's on this stage, once it has come
}

func (m *meeting) Dialled() bool { return m.dialled }

func (m *meeting) Plaintext() bool { return m.endpoint.Plaintext && m.hello.Plaintext }

func (m *meeting) Tunnel() transport.Channel { return tunnel{m.line} }

func (m *meeting) Aside() transport.Aside { return &aside{line: m.line, prefix: []byte(m.id + ":")} }

func (m *meeting) Peer() string { return m.Addr }

func (m *meeting) Local() net.Addr { return m.line.conn.LocalAddr() }

func (m *meeting) Secret(label string) []byte { return key.Secret(m.line.conn, label) }

func (m *meeting) Swap(ctx context.Context, mine []byte) ([]byte, error) {
	m.line.note(wire.Note{Step: &wire.Step{Data: mine}})
	step, err := m.nextStep(ctx)
	switch {
	case err != nil:
		return nil, err
	case step.Refusal != nil:
		return nil, finding.Printable(*step.Refusal)
	case step.Verdict:
		return nil, errors.New("the peer ended the trial early")
	}
	return step.Data, nil
}

func (m *meeting) nextStep(ctx context.Context) (step wire.Step, err error) {
	if m.verdict != nil {
		return *m.verdict, nil
	}
	select {
	case step = <-m.steps:
	case <-ctx.Done():
		select {
		case step = <-m.steps: // The peer's last word came before its leaving did.
		default:
			return step, context.Cause(ctx)
		}
	}
	if step.Verdict {
		m.verdict = &step
	}
	return step, nil
}

// conclude swaps verdicts on a stage, and returns nil if it passed at both ends.
func (m *meeting) conclude(err error) error {
	mine := &wire.Step{Verdict: true}
	if err != nil {
		mine.Refusal = new(finding.Of(err))
	}
	m.line.note(wire.Note{Step: mine})
	for m.verdict == nil {
		if _, err := m.nextStep(m.ctx); err != nil {
			return err
		}
	}
	theirs := m.verdict.Refusal
	if m.verdict = nil; err == nil && theirs != nil {
		return finding.Printable(*theirs)
	}
	return err
}

func (m *meeting) tokens(i int) (t, proof token) {
	secret := m.Secret(fmt.Sprint(m.name, " ", i))
	return token(secret[:16]), token(secret[16:])
}

func (m *meeting) Connections(ctx context.Context, n int) ([]net.Conn, error) {
	if m.dialled {
		return m.dial(ctx, n)
	}
	return m.accept(ctx, n)
}

func (m *meeting) dial(ctx context.Context, n int) ([]net.Conn, error) {
	if _, err := m.Swap(ctx, nil); err != nil {
		return nil, err
	}
	// The address that the name led to, since it may lead to several.
	addr := m.line.conn.RemoteAddr().String()
	conns, errs := make([]net.Conn, n), make([]error, n)
	var dialling sync.WaitGroup
	for i := range n {
		dialling.Go(func() { conns[i], errs[i] = m.dialOne(ctx, addr, i) })
	}
	dialling.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return allOrNone(conns, finding.Finding{
			ID:       "data-connection-refused",
			Evidence: fmt.Sprintf("a further connection to %s did not reach the same node: %s", addr, finding.Text(errs[i].Error())),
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

func (m *meeting) accept(ctx context.Context, n int) ([]net.Conn, error) {
	port := &m.endpoint.port
	for i := range n {
		port.expect(m.tokens(i))
	}
	_, err := m.Swap(ctx, nil) // The peer may dial now.
	if err == nil {
		_, err = m.Swap(ctx, nil) // It has.
	}
	conns := make([]net.Conn, n)
	for i := range n {
		t, _ := m.tokens(i)
		if conns[i] = port.collect(t); conns[i] == nil && err == nil {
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
