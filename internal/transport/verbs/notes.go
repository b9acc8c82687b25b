package verbs

import (
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// maxServing limits the requests of one peer that are being worked on. Lookups and inlets are far fewer.
const maxServing = 512

func (p *peer) tell(n wire.VerbsNote) {
	text, _ := json.Marshal(n)
	p.aside.Send([]byte{wire.AsideNote}, text)
}

func (p *peer) answer(request uint64, n wire.VerbsNote) {
	n.ID, n.Answer = request, true
	p.tell(n)
}

// ask sends a request and awaits its answer.
func (p *peer) ask(ctx context.Context, n wire.VerbsNote) (wire.VerbsNote, error) {
	a, err := p.requests.Ask(ctx, func(id uint64) {
		n.ID = id
		p.tell(n)
	})
	if a.Refusal != nil {
		err = diag.Printable(*a.Refusal)
	}
	return a, err
}

// hear takes what comes aside, in order. It never blocks.
func (p *peer) hear(msg []byte) {
	var n wire.VerbsNote
	switch {
	case len(msg) > 0 && msg[0] == wire.AsideSegment:
		p.deliverSegment(msg[1:])
		return
	case len(msg) == 0 || msg[0] != wire.AsideNote:
		return
	case json.Unmarshal(msg[1:], &n) != nil:
		p.aside.Fail(errors.New("it sent a malformed note about its queue pairs"))
		return
	case n.Retry:
		p.retry(false)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case n.Answer:
		if n.Keys != nil { // Here, since a withdrawal may follow at once.
			p.learnKeys(n.Keys)
		}
		p.requests.Answered(n.ID, n)
	case n.Connect != nil:
		p.accept(n.ID, n.Connect)
	case n.Drop != nil:
		in := p.inlets[n.Drop.Pipe]
		p.serve(&p.running, func() {
			if in != nil {
				in.close()
			}
			p.answer(n.ID, wire.VerbsNote{})
		})
	case n.Dropped != nil:
		for _, s := range p.pipes {
			if s.id == n.Dropped.Pipe {
				s.fail(diag.Printable(n.Dropped.Cause))
			}
		}
	case n.Open != nil:
		p.serve(&p.node.registering, func() { p.open(n.ID, n.Open) })
	case n.Withdraw != nil:
		p.surrender(n.ID, n.Withdraw)
	case n.Ack != nil:
		p.acknowledge(*n.Ack)
	case n.GiveUp != nil:
		p.giveUp(diag.Printable(*n.GiveUp))
	}
	p.pump()
}

// serve works on a request in the background. The caller holds the lock.
func (p *peer) serve(group *sync.WaitGroup, work func()) {
	if p.ctx.Err() != nil {
		return
	}
	if p.serving >= maxServing {
		p.aside.Fail(errors.New("it asks too much at once about its queue pairs"))
		return
	}
	p.serving++
	group.Go(func() {
		work()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.serving--
	})
}
