package fabric

import (
	"cmp"
	"errors"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// padRegion stands for an inlet's pad. No region has that id.
const padRegion = 0

// accept makes the far end of the peer's pipe, in place of the last.
func (p *peer) accept(n wire.FabricNote) (answer wire.FabricNote, err error) {
	s, err := p.openPipe(n.Pipe, owner)
	if err != nil {
		return answer, err
	}
	pad := &hold{peer: p, bytes: padBytes(len(s.ends)), serves: readWrite}
	s.holds[padRegion] = pad
	if err = cmp.Or(s.join(n.Connect), pad.pinPad(s)); err == nil && n.Pipe <= p.lastInlet {
		err = errors.New("the pipe has been given up")
	}
	if err != nil {
		s.close(nil)
		return answer, err
	}
	p.closeInlet()
	p.inlet, p.lastInlet = s, n.Pipe
	return wire.FabricNote{Connect: s.names(), Keys: pad.keys(padRegion)}, nil
}

// padBytes returns what a pad for so many ends has at first.
func padBytes(ends int) []byte {
	pad := make([]byte, ends*wire.FabricPad)
	for i := range pad {
		pad[i] = byte(i) | 1
	}
	return pad
}

// ready ends the inlet's trial.
func (s *pipe) ready(passed []bool) {
	s.trying = false
	for e := range s.live {
		if e.index >= len(passed) || !passed[e.index] {
			e.shut(nil)
		}
	}
}

func (p *peer) closeInlet() {
	if s := p.inlet; s != nil {
		p.inlet = nil
		s.close(nil)
	}
}

// dropInlet closes the inlet, and tells the peer why.
func (p *peer) dropInlet(cause diag.Finding) {
	if s := p.inlet; s != nil {
		p.closeInlet()
		p.tell(wire.FabricNote{Pipe: s.number, Dropped: &cause})
	}
}

// runErrand takes this end's part in a transfer of the peer's. The engine will name the mistake in one that is declined.
func (p *peer) runErrand(ask wire.Errand) {
	s := p.inlet
	if s == nil || s.number != ask.Pipe {
		return // The peer has been told.
	}
	class := access.Read
	if ask.Word == wire.AskWrite {
		class = access.Write
	}
	h, role := s.holds[ask.Region], p.methods.roleOf(owner, class)
	if h == nil || !h.allows(class, ask.Off, uint64(ask.Size)) || role == watches || !s.takes(ask) {
		ask.Word = wire.Declined
		p.sendErrand(ask)
		return
	}
	e := s.ends[ask.End]
	t := e.newTransfer(h, h.bytes[ask.Off:][:ask.Size])
	t.Errand, t.role, t.far, t.descriptor = ask, role, ask.Callers, h.pins[ask.End].Descriptor
	t.begin()
	if role == receives {
		ask.Word = wire.Proceed
		p.sendErrand(ask)
		return
	}
	e.queue.Push(t)
	p.touch()
}

func (s *pipe) takes(ask wire.Errand) bool {
	if int(ask.End) >= len(s.ends) || ask.Size == 0 || ask.Size > maxPiece {
		return false
	}
	e := s.ends[ask.End]
	return !e.stopped && len(e.transfers) < depth && e.transfers[ask.ID] == nil
}

// ended reports an errand that has been run.
func (h *hold) ended(t *transfer, _ bool) {
	t.Word = wire.Done
	h.peer.sendErrand(t.Errand)
}
