package fabric

import (
	"slices"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

// slowly runs f without the lock, if the provider allows.
func (s *scope) slowly(f func()) {
	if h := s.hub; s.on == nil && s.rail.info.Threading == ofi.ThreadSafe && !h.closed {
		h.running.Add(1)
		h.unlock()
		defer h.lock()
		defer h.running.Done()
	}
	f()
}

// pinRegion returns a region's registration, for the caller to release, or nil if the region is
// closed. A large one takes seconds, so it is pending at first. It lasts as long as the region.
func (s *scope) pinRegion(r *region.Region, rights uint64) *pin {
	h := s.hub
	i := slices.IndexFunc(h.pins[r], func(p *pin) bool { return p.scope == s && p.rights == rights })
	if i < 0 {
		if r.Closed() || !h.borrow(r) {
			return nil
		}
		h.pins[r] = slices.DeleteFunc(h.pins[r], func(p *pin) bool { return p.scope.closed })
		i, h.pins[r] = len(h.pins[r]), append(h.pins[r], &pin{scope: s, rights: rights, users: 1, refusal: new(diag.Finding)})
	}
	p := h.pins[r][i]
	p.users++
	if p.refusal != nil && progress.Now() >= p.expires {
		p.pending, p.refusal = true, nil
		p.users++
		h.running.Go(func() { p.fill(r) })
	}
	return p
}

// borrow has the region evict the hub when it closes.
func (h *hub) borrow(r *region.Region) bool {
	if _, known := h.pins[r]; !known && !h.closed && r.Borrow(h) {
		h.pins[r] = nil
	}
	_, known := h.pins[r]
	return known && !h.closed
}

func (p *pin) fill(r *region.Region) {
	s, h := p.scope, p.scope.hub
	_, open := r.Pin()
	if open {
		defer r.Unpin()
	}
	h.lock()
	defer h.unlock()
	made, err := pin{}, errs.ErrRevoked
	if open && !s.closed {
		s.slowly(func() { made, err = s.register(r.Bytes, p.rights) })
	}
	p.MR, p.base, p.pending = s.keep(made).MR, made.base, false
	if err != nil {
		p.refusal, p.expires = new(h.explainPinning(s.rail.info, len(r.Bytes), err)), progress.Now()+setback
	}
	p.release()
	h.changed.Broadcast()
}

func (p *pin) release() {
	p.users--
	if p.users == 0 {
		p.unpin()
	}
}

// unpinRegion lets go of a region that is closing.
func (h *hub) unpinRegion(r *region.Region) {
	pins := h.pins[r]
	delete(h.pins, r)
	for _, p := range pins {
		p.users--
		if p.users == 0 && p.forget() {
			p.scope.slowly(func() { p.scope.rail.Deregister(p.MR) })
		}
	}
}
