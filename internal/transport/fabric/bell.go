package fabric

import (
	"slices"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// A bell stands in for an interrupt. An end that stops polling says so in the control
// connection, and the other rings there with its next message. Messages overtake
// bells and the reverse, so each bell counts the messages both ways.
type bell struct {
	sent, received uint64
	theirs         wire.Bell // the latest, and no longer Dozing once they are known to have woken
	isAwake        bool      // in the hub's list
	told           bool      // that this end dozes, and nothing has happened since
	rung           [1][]byte // kept, so that ringing allocates nothing
}

// ring sends the counts.
func (p *peer) ring(dozing bool) {
	p.rung[0] = wire.Bell{Sent: p.sent, Received: p.received, Dozing: dozing}.Append(append(p.rung[0][:0], wire.AsideBell))
	p.aside.Send(p.rung[:]...)
}

// wake notes that the peer takes this end to be polling.
func (p *peer) wake() {
	p.told = false
	if !p.isAwake {
		p.isAwake, p.hub.awake = true, append(p.hub.awake, p)
	}
	p.hub.stir()
}

func (p *peer) countSent() {
	p.sent++
	p.wake()
	if p.theirs.Dozing {
		p.theirs.Dozing = false
		p.ring(false)
	}
}

func (p *peer) countReceived() {
	p.received++
	if p.received > p.theirs.Sent {
		p.theirs.Dozing = false
	}
	p.wake()
}

func (p *peer) hearBell(b wire.Bell) {
	p.theirs = b
	if b.Dozing && b.Received < p.sent {
		p.theirs.Dozing = false
		p.ring(false)
		p.wake() // What has been injected may need a poll to leave, too.
	}
	if !b.Dozing || b.Sent > p.received {
		p.wake()
		p.hub.watch()
	}
}

// doze asks the peers to ring, and reports whether any has a message on its way, to it or from it.
func (h *hub) doze() (busy bool) {
	h.awake = slices.DeleteFunc(h.awake, func(p *peer) bool {
		expecting := p.received < p.theirs.Sent
		if !p.told && !expecting && !p.closed {
			p.told = true
			p.ring(true)
		}
		p.isAwake = !p.closed && (expecting || p.sending != [2]int{})
		return !p.isAwake
	})
	return len(h.awake) > 0
}
