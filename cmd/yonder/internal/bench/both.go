package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/cmd/yonder/internal/scratch"
)

// A reverseJob is the server's half of --both: it runs the workload against a region of the client's.
type reverseJob struct {
	Workload Workload      `json:"workload"`
	Method   Method        `json:"method"`
	Region   yonder.Handle `json:"region"`
}

// measureBoth does the run while the server runs the same workload against this process.
func (s *Session) measureBoth(ctx context.Context, run *run, j reverseJob, targetCPU func() (time.Duration, error)) ([]Result, error) {
	var in Result
	ended := make(chan error, 1)
	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	go func() {
		text, _ := json.Marshal(j)
		text, err := scratch.Run(ctx, s.peer, text)
		if err == nil {
			err = json.Unmarshal(text, &in)
		}
		if err != nil {
			giveUp(err)
		}
		ended <- err
	}()
	// The server sends a message when it is about to begin. A short run may be over before that arrives.
	timeout := time.AfterFunc(time.Minute, func() { giveUp(errors.New("it did not begin within a minute")) })
	defer timeout.Stop()
	if _, err := s.node.Receive(waiting); err != nil {
		return nil, fmt.Errorf("the server did not take part: %w", cmp.Or(context.Cause(waiting), err))
	}
	out, err := run.measure(ctx, targetCPU)
	if err = errors.Join(err, <-ended); err != nil {
		return nil, err
	}
	// Only the numbers are taken from the server, so that no text of a peer's is printed.
	in.Transport = out.Transport
	in.Workload = j.Workload
	in.Direction = "in"
	in.Unit = out.Unit
	in.Path = out.Path
	in.Cores = ""
	in.TargetCPU = out.InitiatorCPU
	return []Result{out, in}, nil
}

// RunReverse is the scratch server's Runner: it runs a workload against the peer that asks.
func RunReverse(ctx context.Context, s *scratch.Server, p *yonder.Peer, text json.RawMessage) (json.RawMessage, error) {
	var j reverseJob
	if err := json.Unmarshal(text, &j); err != nil {
		return nil, err
	}
	if err := errors.Join(j.Workload.Check(), j.Method.Check()); err != nil {
		return nil, err
	}
	r, err := p.Attach(ctx, j.Region)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	// The buffer is on the Go heap, because the loan ends when the peer leaves and the workload may go on a moment longer.
	held, err := s.Lend(p, scratch.Register, RegionSize)
	if err != nil {
		return nil, err
	}
	defer s.Return(p, held.Handle())
	buffer := held.Bytes()
	if buffer == nil {
		return nil, p.Err()
	}
	if err := prepare(ctx, r, buffer); err != nil {
		return nil, err
	}
	if err := p.Send(ctx, nil); err != nil {
		return nil, err
	}
	result, err := newRun(s.Node, r, buffer, j.Workload, j.Method).measure(ctx, func() (time.Duration, error) { return 0, nil })
	if err != nil {
		return nil, err
	}
	return json.Marshal(result)
}
