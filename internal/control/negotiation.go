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

// A negotiation is an exchange that both ends run in lockstep, such as the trial of one transport.
// It has stages, and each stage ends when both ends have sent a verdict.
type negotiation struct {
	*Session
	id      string     // the transport's
	verdict *wire.Step // the peer's verdict on the current stage, once it has arrived
}

func (n *negotiation) IsDialer() bool { return n.isDialer }

func (n *negotiation) Plaintext() bool { return n.endpoint.Plaintext && n.peerHello.Plaintext }

func (n *negotiation) Tunnel() transport.Channel {
	return &tunnel{sideChannel{conn: n.conn, record: wire.RecordSegment}}
}

func (n *negotiation) SideChannel() transport.SideChannel {
	return &sideChannel{conn: n.conn, record: wire.RecordSideChannel, prefix: []byte(n.id + ":")}
}

func (n *negotiation) Peer() string { return n.Addr }

func (n *negotiation) Local() net.Addr { return n.conn.tls.LocalAddr() }

func (n *negotiation) Secret(label string) []byte { return key.Secret(n.conn.tls, label) }

func (n *negotiation) Swap(ctx context.Context, mine []byte) ([]byte, error) {
	n.conn.sendNote(wire.Note{Step: &wire.Step{Data: mine}})
	step, err := n.nextStep(ctx)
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

// nextStep returns the peer's next step. Once the peer has sent its verdict, it returns that again.
func (n *negotiation) nextStep(ctx context.Context) (step wire.Step, err error) {
	if n.verdict != nil {
		return *n.verdict, nil
	}
	select {
	case step = <-n.reader.steps:
	case <-ctx.Done():
		select {
		case step = <-n.reader.steps: // A step that arrived before the session ended still counts.
		default:
			return step, context.Cause(ctx)
		}
	}
	if step.Verdict {
		n.verdict = &step
	}
	return step, nil
}

// agree ends a stage. It sends err as this end's verdict, and returns nil if the stage passed at both ends.
func (n *negotiation) agree(err error) error {
	mine := &wire.Step{Verdict: true}
	if err != nil {
		mine.Refusal = new(diag.Of(err))
	}
	n.conn.sendNote(wire.Note{Step: mine})
	for n.verdict == nil {
		if _, err := n.nextStep(n.ctx); err != nil {
			return err
		}
	}
	theirs := n.verdict.Refusal
	n.verdict = nil
	if err == nil && theirs != nil {
		return diag.Printable(*theirs)
	}
	return err
}

// barrier returns once the peer has called it too, or the session has ended.
func (s *Session) barrier() error { return (&negotiation{Session: s}).agree(nil) }

// trialContext limits one attempt to connect a transport to half of the PeerTimeout.
func (s *Session) trialContext(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := s.endpoint.Timeout / 2
	return context.WithTimeoutCause(ctx, limit, errors.New("no round trip within "+limit.String()))
}
