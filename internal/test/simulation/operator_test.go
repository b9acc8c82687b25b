package simulation

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
)

const maxRestarts = 2

// A restart replaces a host's node with another on the same address.
type restart struct {
	shutDown    bool
	drained     bool  // the Shutdown returned nil
	interrupted error // the error of work that was under way
}

// operate runs f as the operator, which is the goroutine that restarts nodes and rotates keys.
// It does nothing if the operator is busy. To be repeatable, f may change the hosts only right after a pause.
func (s *simulation) operate(f func()) {
	if s.operating.Swap(true) {
		return
	}
	s.operatorRandom = s.fork()
	go func() {
		s.pause(operator)
		f()
		s.operating.Store(false)
	}()
}

func (s *simulation) operatorSleep(d time.Duration) {
	time.Sleep(upTo(s.operatorRandom, d))
	s.pause(operator)
}

func (s *simulation) restart(host *host) {
	r := &s.restarts[s.epoch/2]
	s.epoch++
	timeouts := []time.Duration{0, 1 + upTo(s.operatorRandom, time.Millisecond), time.Hour, time.Hour} // 0 skips the Shutdown.
	if timeout := timeouts[s.operatorRandom.IntN(4)]; timeout > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		drained := host.node.Shutdown(ctx) == nil
		s.count(map[bool]string{true: "shutdown ok", false: "shutdown cut short"}[drained])
		for host.receiving.Load() == host.node {
			time.Sleep(time.Millisecond)
		}
		s.pause(operator)
		r.shutDown, r.drained = true, drained
	}
	host.node.Close()
	s.pause(operator)
	for _, ar := range host.areas {
		ar.revoke()
	}
	s.operatorSleep(simTimeout / 4)
	// Operations are ordered only within one node. So revoke every grant, or the old node's operations could land after the new node's.
	for _, c := range s.clients {
		c.area.revoke()
	}
	host.open()
	s.epoch++
}

// restartedSince reports whether a restart was under way in the given epoch, or has begun since.
func (s *simulation) restartedSince(epoch int) bool { return s.epoch != epoch || epoch%2 == 1 }

// recordInterruption takes an action that a restart has failed, and records it unless a Shutdown may cause that.
// A Shutdown may fail only new work, and only with the certainty that it was not applied.
func (s *simulation) recordInterruption(a *action) {
	if a.epoch%2 == 0 && (a.begunIn == a.epoch || errors.Is(a.err, yonder.ErrUncertain)) {
		s.restarts[a.epoch/2].interrupted = a.err
	}
}

func (s *simulation) checkShutdowns() {
	for _, r := range s.restarts {
		if r.drained && r.interrupted != nil && !s.faulty {
			s.fail("Shutdown returned nil, and work that was under way gave " + r.interrupted.Error())
		}
	}
}

// rotate replaces the key in the documented steps, and dials both ways after each.
func (s *simulation) rotate() {
	old := s.key
	s.key = randomBytes(s.operatorRandom, len(old))
	for _, keys := range [][][]byte{{old, s.key}, {s.key}} {
		for _, i := range s.operatorRandom.Perm(len(s.hosts)) {
			if err := s.hosts[i].node.SetKeys(keys...); err != nil {
				s.fail(err.Error())
			}
			for from, host := range s.hosts {
				if peer, err := host.node.Dial(context.Background(), s.hosts[1-from].addr); err == nil {
					peer.Close()
					s.count("dial in a rotation")
				} else if errors.Is(err, yonder.ErrUnauthorized) || !s.faulty {
					s.fail("in a rotation: " + err.Error())
				}
				s.operatorSleep(time.Millisecond)
			}
		}
		// A handshake keeps the keys that it began with.
		for slices.ContainsFunc(s.clients, func(c *client) bool { return c.dialing }) {
			s.operatorSleep(time.Millisecond)
		}
	}
	stranger := s.open("", old, progress.NewManual())
	defer stranger.Close()
	if _, err := stranger.Dial(context.Background(), s.hosts[0].addr); errors.Is(err, yonder.ErrUnauthorized) {
		s.count("old key refused")
	} else if err == nil || !s.faulty {
		s.fail("the old key was not refused")
	}
	s.pause(operator)
}
