package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/scratch"
)

// A job is the server's half of a measurement in both directions.
type job struct {
	Workload Workload      `json:"workload"`
	Method   Method        `json:"method"`
	Region   yonder.Handle `json:"region"`
}

// measureBoth does the run while the server does the same job against this process.
func (s *Session) measureBoth(ctx context.Context, run *run, j job, targetCPU func() (time.Duration, error)) ([]Result, error) {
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
	// The server says when it is about to begin. A short run may be over before that is heard.
	defer time.AfterFunc(time.Minute, func() { giveUp(errors.New("it did not begin within a minute")) }).Stop()
	if _, err := s.node.Receive(waiting); err != nil {
		return nil, fmt.Errorf("the server did not take part: %w", cmp.Or(context.Cause(waiting), err))
	}
	out, err := run.measure(ctx, targetCPU)
	if err = errors.Join(err, <-ended); err != nil {
		return nil, err
	}
	// Only the figures are the server's to give.
	in.Transport, in.Workload, in.Direction, in.Unit, in.Path = out.Transport, j.Workload, "in", out.Unit, out.Path
	in.TargetCPU = out.InitiatorCPU
	return []Result{out, in}, nil
}

// Mirror is the scratch server's Runner: it does a workload against the peer that asks.
func Mirror(ctx context.Context, s *scratch.Server, p *yonder.Peer, text json.RawMessage) (json.RawMessage, error) {
	var j job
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
	// Go's heap, since a loan ends when the peer goes, and the workload may outlast it by a moment.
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
