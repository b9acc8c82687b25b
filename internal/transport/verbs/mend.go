package verbs

import (
	"time"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A mender brings a peer's pipes to what they should be. It is guarded by the peer's lock.
type mender struct {
	mended chan struct{} // is closed when the mending ends; nil while there is none
	again  bool
	wide   bool // a region has been attached, so each rail is to have a bulk pipe
}

// mend has the pipes and keys looked after in the background. The caller holds the lock.
func (p *peer) mend() {
	p.again = true
	if p.mended == nil && p.ctx.Err() == nil {
		p.mended = make(chan struct{})
		p.spawn(p.mendAll)
	}
}

// begin ends the trial, during which nothing is mended.
func (p *peer) begin() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.mended = nil
	if p.small == nil {
		p.mend()
	}
}

// retry follows a port's coming up, at this end if here.
func (p *peer) retry(here bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.gaveUp != nil {
		return
	}
	if here {
		p.tell(wire.VerbsNote{Retry: true})
	}
	if p.troubles.Any() {
		p.mend()
	}
}

func (p *peer) mendAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.again && p.gaveUp == nil && p.ctx.Err() == nil {
		p.again = false
		small, wide := p.small, p.wide
		p.mu.Unlock()
		if small == nil {
			p.restoreSmall()
		}
		if wide {
			p.dialBulk(p.ctx)
		}
		p.renewKeys()
		p.mu.Lock()
	}
	close(p.mended)
	p.mended = nil
	p.pump()
}

// restoreSmall gives the path up unless a route works within the patience, as after a link's brief flap.
func (p *peer) restoreSmall() {
	for end := progress.Now() + p.patience; ; {
		_, err := p.dialSmall(p.ctx)
		if err == nil {
			return
		}
		if p.isLoop || progress.Now() > end {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.giveUp(diag.Of(err))
			return
		}
		select {
		case <-p.ctx.Done():
			return
		case <-time.After(p.patience / 8):
		}
	}
}

// giveUp ends the use of the adapters at both ends, for good. The caller holds the lock.
func (p *peer) giveUp(cause diag.Finding) {
	if p.gaveUp != nil || p.ctx.Err() != nil {
		return
	}
	p.gaveUp = &cause
	for _, s := range p.pipes {
		s.fail(cause)
	}
	p.pump() // The session counts on every message having gone aside.
	p.tell(wire.VerbsNote{GiveUp: &cause})
	p.failed <- cause
}
