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

// A restart replaces a site's node with another on the same address.
type restart struct {
	shutDown bool
	drained  bool  // the Shutdown returned nil
	casualty error // of work that was under way
}

// operate does what an operator would, one thing at a time. That changes the sites only when it has just been chosen.
func (s *simulation) operate(f func()) {
	if s.operating.Swap(true) {
		return
	}
	s.whim = s.fork()
	go func() {
		s.pause(operator)
		f()
		s.operating.Store(false)
	}()
}

func (s *simulation) wait(d time.Duration) {
	time.Sleep(upTo(s.whim, d))
	s.pause(operator)
}

func (s *simulation) restart(site *site) {
	r := &s.restarts[s.epoch/2]
	s.epoch++
	if patience := []time.Duration{0, 1 + upTo(s.whim, time.Millisecond), time.Hour, time.Hour}[s.whim.IntN(4)]; patience > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		drained := site.node.Shutdown(ctx) == nil
		s.count(map[bool]string{true: "shutdown ok", false: "shutdown cut short"}[drained])
		for site.receiving.Load() == site.node {
			time.Sleep(time.Millisecond)
		}
		s.pause(operator)
		r.shutDown, r.drained = true, drained
	}
	site.node.Close()
	s.pause(operator)
	for _, p := range site.plots {
		p.revoke()
	}
	s.wait(simTimeout / 4)
	// The order of operations holds within one node. Only a revocation keeps the old one's from overtaking the new one's.
	for _, c := range s.clients {
		c.plot.revoke()
	}
	site.open()
	s.epoch++
}

// restartedSince reports whether a node has begun to close, or was still down, at some time from an epoch on.
func (s *simulation) restartedSince(epoch int) bool { return s.epoch != epoch || epoch%2 == 1 }

// cutShort takes note of an action that a restart has failed. A Shutdown may refuse only new work, and must not begin it.
func (s *simulation) cutShort(a *action) {
	if a.epoch%2 == 0 && (a.begunIn == a.epoch || errors.Is(a.err, yonder.ErrUncertain)) {
		s.restarts[a.epoch/2].casualty = a.err
	}
}

func (s *simulation) checkShutdowns() {
	for _, r := range s.restarts {
		if r.drained && r.casualty != nil && !s.faulty {
			s.fail("Shutdown returned nil, and work that was under way gave " + r.casualty.Error())
		}
	}
}

// rotate replaces the key in the documented steps, and dials both ways after each.
func (s *simulation) rotate() {
	old := s.key
	s.key = noise(s.whim, len(old))
	for _, keys := range [][][]byte{{old, s.key}, {s.key}} {
		for _, i := range s.whim.Perm(len(s.sites)) {
			if err := s.sites[i].node.SetKeys(keys...); err != nil {
				s.fail(err.Error())
			}
			for from, site := range s.sites {
				if peer, err := site.node.Dial(context.Background(), s.sites[1-from].addr); err == nil {
					peer.Close()
					s.count("dial in a rotation")
				} else if errors.Is(err, yonder.ErrUnauthorized) || !s.faulty {
					s.fail("in a rotation: " + err.Error())
				}
				s.wait(time.Millisecond)
			}
		}
		// A handshake keeps the keys that it began with.
		for slices.ContainsFunc(s.clients, func(c *client) bool { return c.dialling }) {
			s.wait(time.Millisecond)
		}
	}
	stranger := s.open("", old, progress.NewManual())
	defer stranger.Close()
	if _, err := stranger.Dial(context.Background(), s.sites[0].addr); errors.Is(err, yonder.ErrUnauthorized) {
		s.count("old key refused")
	} else if err == nil || !s.faulty {
		s.fail("the old key was not refused")
	}
	s.pause(operator)
}
