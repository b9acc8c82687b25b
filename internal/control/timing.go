package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A path's time is the best of timingRounds rounds, each a read of 8 bytes and a read of timedSize.
const (
	timingRounds = 4
	timedSize    = 128 << 10
)

// keepFaster times a path that doubts its speed against the next path. It keeps the faster one and closes
// the other. If either end requires native operations, it keeps the first whatever the times are.
func (s *Session) keepFaster(doubtful, next *path) error {
	kept, refused := doubtful, next
	times, native, err := s.timeBoth(doubtful, next)
	if err == nil && !native && times[0] > times[1] {
		why := *doubtful.conn.Doubt
		why.Evidence += fmt.Sprintf("; reading 8 bytes and then %d KiB took %v, and %v over %s",
			timedSize>>10, times[0].Round(time.Microsecond), times[1].Round(time.Microsecond), next.Transport)
		next.Refusals = slices.Insert(next.Refusals, len(doubtful.Refusals), diag.Refusal{Path: doubtful.Transport, Finding: why})
		kept, refused = next, doubtful
	}
	refused.close(errors.New("another path is faster"))
	if err != nil {
		kept.close(err)
		return err
	}
	return s.usePath(kept)
}

// timeBoth returns the two paths' times, which are the same at both ends, and whether either end requires native operations.
func (s *Session) timeBoth(doubtful, next *path) (times [2]time.Duration, native bool, err error) {
	mine := wire.Ranking{Native: s.endpoint.RequireNative != 0}
	var theirs wire.Ranking
	m := &negotiation{Session: s}
	// The ends take turns, since they may share their processors.
	for _, turn := range []bool{s.isDialer, !s.isDialer} {
		if turn {
			mine.Nanos = [2]time.Duration{s.timePath(doubtful), s.timePath(next)}
		}
		theirs, err = transport.Swap(s.ctx, m, mine)
		if err != nil {
			return times, false, err
		}
	}
	for i := range times {
		times[i] = (mine.Nanos[i] + theirs.Nanos[i]) / 2
	}
	return times, mine.Native || theirs.Native, nil
}

// timePath times reads from a region that does not exist. The engine answers those with zeros of the full length.
func (s *Session) timePath(p *path) time.Duration {
	best := s.endpoint.Timeout / 8
	ctx, cancel := context.WithTimeout(s.ctx, best)
	defer cancel()
	buf := make([]byte, timedSize)
	for range timingRounds {
		start := time.Now()
		for _, size := range []int{8, timedSize} {
			done := make(chan struct{})
			b := &transport.Batch{Kind: wire.Read, Size: size, Offs: []uint64{0}, Bufs: [][]byte{buf[:size]}, Finished: func() { close(done) }}
			if task := p.engine.Post(b); task != nil {
				task.Wake()
			}
			select {
			case <-done:
			case <-ctx.Done():
				return best
			}
		}
		best = min(best, time.Since(start))
	}
	return best
}
