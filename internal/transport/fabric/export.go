package fabric

import (
	"context"
	"sync"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/file"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A hold is a region that is open to an inlet. The peer either says that it has stopped using it, or loses the inlet.
type hold struct {
	peer    *peer
	bytes   []byte
	serves  access.Set
	pins    []*pin // for each end
	closing bool
}

// carries returns the classes of operation on r that a pipe can take. A provider
// cannot survive a fault as the engine does, unless its device has pinned the pages.
func (p *peer) carries(r *region.Region) access.Set {
	native := p.methods.using(byDevice)
	switch {
	case r.Memory.Medium == memory.Mapped || r.Memory.GPU != nil || r.Memory.WriteThrough != nil || r.Size() == 0:
		return 0
	case r.Memory.Steady && r.Size() >= transport.AssistFrom:
		return native | p.methods.using(byOwner, byChunks)
	}
	return native
}

// Export only says that there may be keys. Registering takes too long to do here.
func (p *peer) Export(r *region.Region) ([]byte, error) {
	native := p.methods.using(byDevice)
	switch {
	case native != 0 && r.Memory.GPU != nil:
		return nil, diag.Finding{ID: "gpu-needs-verbs", Evidence: "the fabric transport does not give " + p.hub.label() + " a GPU's memory", Fix: "none on this fabric: it is staged"}
	case native != 0 && r.Memory.WriteThrough != nil:
		return nil, diag.Finding{
			ID:       "nic-durable-needs-verbs",
			Evidence: "peers persist the region without asking, and a completion from " + p.hub.label() + " does not say that a write has left the caches",
			Fix:      "use the verbs transport, or leave out the option NICDurable",
		}
	case native != 0 && r.Memory.Storage.Medium == file.FSDAX:
		return nil, found("fsdax-needs-odp", "the file is on a mount with dax, whose pages %s cannot pin", p.hub.label())
	case native != 0 && r.Memory.Medium == memory.Mapped:
		return nil, found("file-mapping-not-pinnable", "%s would go on using a pinned file's pages after they were truncated or written back", p.hub.label())
	case native != 0 || p.carries(r)&r.Access != 0:
		return []byte{1}, nil
	}
	return nil, nil
}

// open gives the inlet a region. It sends the keys with the lock held, so that no withdrawal overtakes them.
func (p *peer) open(n wire.FabricNote) (answer wire.FabricNote, err error) {
	s, r := p.inlet, p.hub.node.Regions.Get(n.Open)
	if s == nil || s.number != n.Pipe {
		return answer, nil
	}
	gone := wire.FabricNote{Withdraw: n.Open}
	if r == nil {
		return gone, nil
	}
	h := &hold{peer: p, bytes: r.Bytes, serves: p.carries(r) & r.Access}
	err = h.pin(s, r)
	switch {
	case r.Closed():
		answer, err = gone, nil
	case err != nil || s != p.inlet:
	case s.holds[r.ID] == nil:
		s.holds[r.ID], h = h, &hold{}
		fallthrough
	default:
		answer.Pipe, answer.Keys = s.number, s.holds[r.ID].keys(r.ID)
		// What the region does not allow never comes this far, and nor does anything on an empty one.
		answer.Keys.Serves |= p.methods.using(byDevice) &^ r.Access
		if r.Size() == 0 {
			answer.Keys.Serves = p.methods.using(byDevice)
		}
	}
	h.release()
	return answer, err
}

// pin registers the region on each of the inlet's rails, which are then at it together.
func (h *hold) pin(s *pipe, r *region.Region) error {
	for _, e := range s.ends {
		p := e.scope.pinRegion(r, h.peer.methods.rights(owner, h.serves))
		if p == nil {
			return errs.ErrRevoked
		}
		h.pins = append(h.pins, p)
	}
	for i, p := range h.pins {
		for p.pending {
			h.peer.hub.changed.Wait()
		}
		if p.refusal != nil && !s.ends[i].stopped {
			return *p.refusal
		}
	}
	return nil
}

func (h *hold) pinPad(s *pipe) error {
	for _, e := range s.ends {
		p, err := e.scope.pinOnce(h.bytes, h.peer.methods.rights(owner, h.serves))
		if err != nil {
			return h.peer.hub.explainPinning(e.rail.info, len(h.bytes), err)
		}
		p.users = 1
		h.pins = append(h.pins, &p)
	}
	return nil
}

func (h *hold) keys(region uint64) *wire.FabricKeys {
	keys := &wire.FabricKeys{Region: region, Serves: h.serves}
	for _, p := range h.pins {
		keys.Places = append(keys.Places, p.place(h.bytes))
	}
	return keys
}

func (h *hold) allows(class access.Set, off, n uint64) bool {
	size := uint64(len(h.bytes))
	return !h.closing && h.serves&class != 0 && h.peer.methods[class] != byEngine && off <= size && n <= size-off
}

func (h *hold) release() {
	for _, p := range h.pins {
		p.release()
	}
	h.pins = nil
}

// Evict returns once no peer can reach a region that is closing.
func (h *hub) Evict(r *region.Region) {
	var asking sync.WaitGroup
	h.lock()
	for _, p := range h.peers {
		if s := p.inlet; s != nil && s.holds[r.ID] != nil {
			s.holds[r.ID].closing = true
			asking.Go(func() { p.withdraw(s, r.ID) })
		}
	}
	h.unlock()
	asking.Wait()
	h.lock()
	defer h.unlock()
	h.unpinRegion(r)
}

func (p *peer) withdraw(s *pipe, region uint64) {
	ctx, cancel := context.WithTimeout(p.ctx, transport.Grace)
	defer cancel()
	_, err := p.ask(ctx, wire.FabricNote{Withdraw: region})
	p.hub.lock()
	defer p.hub.unlock()
	if s != p.inlet {
		return
	}
	if h := s.holds[region]; err != nil || s.runsFor(h) {
		p.dropInlet(transport.PeerSlow)
	} else {
		h.release()
		delete(s.holds, region)
	}
}

func (s *pipe) runsFor(c client) bool {
	for e := range s.live {
		for _, t := range e.transfers {
			if t.client == c {
				return true
			}
		}
	}
	return false
}
