package fabric

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// After each failure in a row, the next outlet waits twice as long, within these.
const firstRetry, lastRetry = 100 * time.Millisecond, 30 * time.Second

// A mender is the goroutine that gives a peer an outlet and keys, while it lacks any.
type mender struct {
	mending               bool
	lastOutlet, lastInlet uint32
	fallen                uint32 // an outlet whose far end may still be at work
	victims               []*job // of that, one for each transfer
	retry, retryAt        time.Duration
}

func (p *peer) mend() {
	if p.mending || p.closed {
		return
	}
	p.mending = true
	p.spawn(func() {
		p.hub.lock()
		defer p.hub.unlock()
		for !p.closed && p.mendOne() {
			p.hub.changed.Broadcast()
		}
		p.mending = false
		p.settleAll()
		p.hub.changed.Broadcast()
	})
}

// mendOne does the next thing, and reports whether there was one.
func (p *peer) mendOne() bool {
	switch {
	case p.fallen != 0:
		if _, err := p.askUnlocked(wire.FabricNote{Pipe: p.fallen, Drop: true}); err == nil {
			p.bury()
		} else {
			p.aside.Fail(err)
			return false
		}
		return true
	case p.outlet == nil && progress.Now() >= p.retryAt:
		if err := p.dial(); err != nil {
			p.retry = max(p.retry, firstRetry)
			p.failOutlet(diag.Of(err))
		}
		return true
	}
	return p.outlet != nil && p.renewKey()
}

func (p *peer) askUnlocked(n wire.FabricNote) (wire.FabricNote, error) {
	p.hub.unlock()
	defer p.hub.lock()
	return p.ask(p.ctx, n)
}

// dial makes the outlet. If it fails, it may leave one to close.
func (p *peer) dial() error {
	p.lastOutlet++
	s, err := p.openPipe(p.lastOutlet, caller)
	if err != nil {
		return err
	}
	p.outlet = s
	far, err := p.askUnlocked(wire.FabricNote{Pipe: s.number, Connect: s.names()})
	switch {
	case err != nil || s != p.outlet:
		return err
	case far.Keys == nil || len(far.Keys.Places) != len(s.ends):
		return errors.New("the peer's pipe has no pad")
	}
	if err := s.join(far.Connect); err != nil {
		return err
	}
	passed := s.try(far.Keys.Places)
	if s != p.outlet {
		return nil
	}
	if !slices.Contains(passed, true) {
		return p.hub.unreachable(s.ends[0].broken)
	}
	p.troubles.Clear(pipes)
	for _, e := range s.ends {
		if device := deviceOf(e.rail.info.Domain); passed[e.index] {
			p.troubles.Clear(device)
		} else {
			p.trouble(device, p.hub.unreachableBy(e.rail.info, e.broken))
		}
	}
	s.trying = false
	p.tell(wire.FabricNote{Pipe: s.number, Ready: passed})
	return nil
}

// A trial is a transfer with a pad, and the bytes that it must end with.
type trial struct{ want []byte }

func (tr *trial) ended(t *transfer, declined bool) {
	if declined || !bytes.Equal(t.bytes, tr.want) {
		t.end.fail(errors.New("a trial transfer has gone wrong"))
	}
	t.end.pipe.peer.hub.changed.Broadcast()
}

// try reads and writes the pad through each end, and closes the ends that fail or stall.
func (s *pipe) try(pads []wire.Place) (passed []bool) {
	p, pattern := s.peer, padBytes(len(s.ends))
	for e := range s.live {
		e.pad = pads[e.index]
		for i, class := range classes {
			const size = wire.FabricPad / len(classes)
			off := e.index*wire.FabricPad + i*size
			if p.methods[class] == byEngine {
				continue
			}
			t := e.newTransfer(&trial{pattern[off:][:size]}, make([]byte, size))
			if class == access.Write {
				copy(t.bytes, pattern[off:])
			}
			var err error
			if t.once, err = e.scope.pinOnce(t.bytes, p.methods.rights(caller, class)); err != nil {
				e.fail(err)
				continue
			}
			t.request(class, &t.once, padRegion, e.pad, uint64(off))
		}
	}
	p.touch()
	p.hub.watch()
	for slices.ContainsFunc(s.ends, func(e *end) bool { return !e.stopped && (len(e.transfers) > 0 || e.broken != nil) }) {
		p.hub.changed.Wait()
	}
	for _, e := range s.ends {
		passed = append(passed, !e.stopped)
	}
	return passed
}

// failOutlet closes the outlet for a fault, and makes the next one wait if that was not the first in a while.
func (p *peer) failOutlet(cause diag.Finding) {
	now := progress.Now()
	if p.outlet != nil && !p.outlet.trying && now > p.retryAt+2*p.retry+time.Second {
		p.retry = 0
	}
	p.retryAt, p.retry = now+p.retry, min(max(2*p.retry, firstRetry), lastRetry)
	p.trouble(pipes, cause)
	p.closeOutlet(cause)
}

// closeOutlet takes all memory back from the provider. The jobs that it cuts short wait
// until the far end has closed too, since a write could otherwise land after a later one.
func (p *peer) closeOutlet(cause diag.Finding) {
	s := p.outlet
	if s == nil {
		return
	}
	p.outlet, p.fallen = nil, s.number
	s.close(func(t *transfer) {
		if j, ok := t.client.(*job); ok {
			j.letGo(t)
			j.hit, p.victims = &cause, append(p.victims, j)
		}
	})
	p.mend()
	p.settleAll()
	p.hub.changed.Broadcast()
}

// bury lets the victims of a fallen outlet go on.
func (p *peer) bury() {
	for _, j := range p.victims {
		j.flying--
	}
	p.fallen, p.victims = 0, nil
	p.settleAll()
}
