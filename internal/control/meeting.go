package control

import (
	"context"
	"errors"
	"net"

	"github.com/yonder-rdma/yonder/internal/control/key"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A meeting is the trial of one transport, as the transport sees it.
type meeting struct {
	*Session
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
		return nil, diag.Printable(*step.Refusal)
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
		mine.Refusal = new(diag.Of(err))
	}
	m.line.note(wire.Note{Step: mine})
	for m.verdict == nil {
		if _, err := m.nextStep(m.ctx); err != nil {
			return err
		}
	}
	theirs := m.verdict.Refusal
	m.verdict = nil
	if err == nil && theirs != nil {
		return diag.Printable(*theirs)
	}
	return err
}
