package verbs

import (
	"time"

	"github.com/yonder-rdma/yonder/internal/sys/ibv"
)

// stallTicks make up the patience.
const stallTicks = 4

// keepTime makes sure that a tick will come. The caller holds the lock.
func (p *peer) keepTime() {
	switch {
	case p.ticking || p.ctx.Err() != nil:
	case p.ticker == nil:
		p.ticker = time.AfterFunc(p.patience/stallTicks, p.tick)
	default:
		p.ticker.Reset(p.patience / stallTicks)
	}
	p.ticking = true
}

// tick fails the pipes that have stalled, since iWARP would wait for many minutes, and sends what is owed.
func (p *peer) tick() {
	for _, d := range *p.devices.Load() {
		d.drain()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ticking = false
	for _, s := range p.pipes {
		if !s.employed || s.cause != nil {
			continue
		}
		s.stalled++
		if !s.busy() || s.retired != s.retiredAtTick {
			s.stalled, s.retiredAtTick = 0, s.retired
		}
		if s.stalled >= stallTicks {
			s.fail(found("rdma-unreachable", "%v: nothing has completed for %v", s.route, p.patience))
		} else if s.busy() || s.unacked.Len() > 0 {
			s.sound()
			p.keepTime()
		}
	}
	p.ackAside()
}

// sound tells a link that is cut from a peer that is slow to acknowledge, by a read that only the first stalls.
func (s *pipe) sound() {
	if !s.busy() && s.acked == s.ackedAtTick && s.spare() > 0 {
		s.addPad(ibv.Read, 1)
		s.push(piece{})
	}
	s.ackedAtTick = s.acked
	s.post()
}
