package fabric

import (
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// maxServing limits the requests of one peer that are being worked on. It makes one at a time.
const maxServing = 8

func (p *peer) tell(n wire.FabricNote) {
	text, _ := json.Marshal(n)
	p.aside.Send([]byte{wire.AsideNote}, text)
}

func (p *peer) answer(request uint64, n wire.FabricNote) {
	n.ID, n.Answer = request, true
	p.tell(n)
}

// ask sends a request and awaits its answer. The caller does not hold the lock.
func (p *peer) ask(ctx context.Context, n wire.FabricNote) (wire.FabricNote, error) {
	a, err := p.requests.Ask(ctx, func(id uint64) {
		n.ID = id
		p.tell(n)
	})
	if a.Refusal != nil {
		err = diag.Printable(*a.Refusal)
	}
	return a, err
}

// hear takes what comes aside, in order.
func (p *peer) hear(msg []byte) {
	if len(msg) < 2 {
		return
	}
	var err error
	var segment bool
	p.hub.lock()
	switch kind, body := msg[0], msg[1:]; {
	case p.closed:
	case kind == wire.AsideSegment:
		segment = p.receive(body)
		p.pump()
	case kind == wire.AsideBell:
		var b wire.Bell
		if b, err = wire.ParseBell(body); err == nil {
			p.hearBell(b)
		}
	case kind == wire.AsideNote:
		var n wire.FabricNote
		if err = json.Unmarshal(body, &n); err == nil {
			p.hearNote(n)
		}
	}
	p.hub.unlock()
	if err != nil {
		p.aside.Fail(errors.New("it sent a malformed note about its endpoints"))
	} else if segment {
		p.deliverSegment(msg[1:])
	}
}

func (p *peer) hearNote(n wire.FabricNote) {
	switch {
	case n.Answer:
		p.learnKeys(n) // here, since a withdrawal may follow at once
		p.requests.Answered(n.ID, n)
	case n.Connect != nil:
		p.serve(&p.running, n, p.accept)
	case n.Open != 0:
		p.serve(&p.hub.running, n, p.open) // It may take longer than a session has to end.
	case n.Withdraw != 0:
		p.surrender(n.Withdraw, n.ID)
	case n.Ready != nil && p.inlet != nil && p.inlet.number == n.Pipe:
		p.inlet.ready(n.Ready)
	case n.Drop:
		p.lastInlet = max(p.lastInlet, n.Pipe)
		if p.inlet != nil && p.inlet.number <= n.Pipe {
			p.closeInlet()
		}
		p.answer(n.ID, wire.FabricNote{})
	case n.Dropped != nil && p.outlet != nil && p.outlet.number == n.Pipe:
		p.failOutlet(diag.Printable(*n.Dropped))
	}
}

// serve works on a request in the background, with the lock.
func (p *peer) serve(group *sync.WaitGroup, n wire.FabricNote, work func(wire.FabricNote) (wire.FabricNote, error)) {
	if p.serving >= maxServing || p.address == nil {
		p.aside.Fail(errors.New("it is out of step about its endpoints"))
		return
	}
	p.serving++
	group.Go(func() {
		p.hub.lock()
		defer p.hub.unlock()
		answer, err := work(n)
		p.serving--
		if err != nil {
			answer.Refusal = new(diag.Of(err))
		}
		p.answer(n.ID, answer)
	})
}
