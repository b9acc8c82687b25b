package verbs

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	// maxInlets limits one peer's: its rails, and the routes that it tries at once.
	maxInlets = 64
	// maxReads is the most reads and atomics that a pipe has under way.
	maxReads   = 128
	secretSize = 16
)

// An inlet is the far end of one of the peer's pipes. It posts nothing.
type inlet struct {
	*queuePair // nil until made is closed, and after a failure
	peer       *peer
	id         uint32
	made       chan struct{}
	cancel     context.CancelFunc
	emptied    chan struct{} // gets a word when it will take no more from the shared queue; nil if it never does
	closing    sync.Once
	window     int

	received, acked uint32 // segments; guarded by the peer's lock
}

// accept begins to make an inlet. The caller holds the lock.
func (p *peer) accept(request uint64, c *wire.Connect) {
	if p.deaf || len(p.inlets) >= maxInlets || p.inlets[c.Pipe] != nil || c.From < 0 || c.From >= len(p.there) || c.To < 0 || c.To >= len(p.here) ||
		!isMTU(c.MTU) || c.MTU > p.here[c.To].MTU || len(c.Secret) != secretSize {
		p.answer(request, wire.VerbsNote{Refusal: new(diag.Of(errors.New("the peer does not take that queue pair")))})
		return
	}
	ctx, cancel := context.WithTimeout(p.ctx, p.node.Timeout)
	in := &inlet{peer: p, id: c.Pipe, made: make(chan struct{}), cancel: cancel}
	p.inlets[in.id] = in
	p.spawn(func() {
		a, err := in.make(c)
		if err != nil {
			p.answer(request, wire.VerbsNote{Refusal: new(diag.Of(err))})
		} else if p.answer(request, wire.VerbsNote{Accept: a}); in.device.iwarp {
			err = in.answer(ctx, c.Secret, a.Reads)
		}
		close(in.made)
		if err != nil {
			in.close()
		}
	})
}

func (in *inlet) make(c *wire.Connect) (a *wire.Accept, err error) {
	p := in.peer
	here, err := p.prepare(p.here[c.To])
	if err != nil {
		return nil, err
	}
	d, serves := here.device, ibv.RemoteRead|ibv.RemoteWrite
	if d.attr.Atomics != ibv.AtomicNone {
		serves |= ibv.RemoteAtomic
	}
	a = &wire.Accept{Reads: max(min(c.Reads, int(d.attr.MaxReadsServed), maxReads), 1), Pad: d.pad.Address, PadKey: d.pad.RemoteKey, Cramped: d.cramped}
	var srq *ibv.SRQ
	if c.Messages && d.srq != nil {
		srq, a.Window, a.Slot, in.emptied = d.srq, d.window, d.slot, make(chan struct{}, 1)
		in.window = d.window
	}
	if in.queuePair, err = here.newQueuePair(1, serves, srq); err != nil {
		return nil, err
	}
	d.mu.Lock()
	d.inlets[in.number] = in
	d.mu.Unlock()
	a.QP = in.number
	if d.iwarp {
		a.Port, err = in.listen(here)
	} else {
		err = in.join(here, p.there[c.From], c, c.QP, 1, a.Reads, p.patience)
	}
	return a, err
}

// close returns once nothing can come in through the inlet.
func (in *inlet) close() {
	in.closing.Do(func() {
		in.cancel()
		<-in.made
		if in.queuePair != nil {
			d := in.device
			// An adapter completes the slot that it has begun to fill, and then says that it has.
			in.halt()
			if in.emptied != nil && !d.iwarp {
				select {
				case <-in.emptied:
				case <-time.After(20 * time.Millisecond):
				}
			}
			in.destroy()
			d.mu.Lock()
			if d.inlets[in.number] == in {
				delete(d.inlets, in.number)
			}
			d.mu.Unlock()
		}
		in.peer.mu.Lock()
		delete(in.peer.inlets, in.id)
		in.peer.mu.Unlock()
	})
}

// drop closes the inlet, and tells the peer why.
func (in *inlet) drop(cause diag.Finding) {
	in.peer.tell(wire.VerbsNote{Dropped: &wire.Drop{Pipe: in.id, Cause: cause}})
	in.close()
}

// eachInlet calls f with those that there are now, side by side, and waits.
func (p *peer) eachInlet(f func(*inlet)) {
	p.mu.Lock()
	inlets := slices.Collect(maps.Values(p.inlets))
	p.mu.Unlock()
	var calls sync.WaitGroup
	for _, in := range inlets {
		calls.Go(func() { f(in) })
	}
	calls.Wait()
}

// Deafen closes the inlets, so that no write of the peer's can land late.
func (p *peer) Deafen() {
	p.mu.Lock()
	p.deaf = true
	p.mu.Unlock()
	p.eachInlet((*inlet).close)
}
