package fabric

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// What a trouble may rule out, beside a device.
const (
	messages     = "messages"
	pipes        = "transfers without a copy"
	localBuffers = "lending local buffers"
)

// A peer is one session's part of the transport: its channel, its shortcut, and the task that drives the shortcut.
type peer struct {
	hub      *hub
	name     string
	aside    transport.Aside
	task     *progress.Task
	requests transport.Requests[wire.FabricNote]
	deliver  atomic.Pointer[func([]byte)]
	ctx      context.Context
	stop     context.CancelFunc
	running  sync.WaitGroup

	// Set in the trial.
	methods  methods
	ends     int // of a pipe
	refusals []diag.Finding

	channel
	outlet, inlet *pipe // nil while there is none
	mender
	troubles     transport.Troubles
	deaf, closed bool
	serving      int // of the peer's requests

	keys    map[uint64]*key
	jobs    map[*transport.Batch]*job
	waiting [transport.Lanes]transport.Turns[job]

	isDue   bool            // in the hub's list
	moved   progress.Status // since the last step
	lingers bool            // the task polls for the next errand
}

func (h *hub) newPeer(m transport.Meeting) (*peer, error) {
	p := &peer{
		hub: h, name: m.Peer(), aside: m.Aside(),
		keys: map[uint64]*key{}, jobs: map[*transport.Batch]*job{},
	}
	secret := m.Secret("fabric")
	p.token, p.theirToken = binary.LittleEndian.Uint64(secret), binary.LittleEndian.Uint64(secret[wire.TokenSize:])
	if !m.Dialled() {
		p.token, p.theirToken = p.theirToken, p.token
	}
	p.theirs.Dozing, p.welcomed = true, make(chan error, 1)
	h.lock()
	defer h.unlock()
	if h.closed {
		return nil, errs.ErrClosed
	}
	h.peers[p.token] = p
	p.task = h.node.Workers.NewTask(p, true)
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.aside.Start(p.hear)
	return p, nil
}

// learn takes the peer's port.
func (p *peer) learn(theirs wire.FabricPort) (err error) {
	h := p.hub
	h.lock()
	defer h.unlock()
	p.methods, p.slot, p.ends = agreedMethods(h.offer, theirs), min(h.offer.Slot, theirs.Slot), max(h.offer.Rails, theirs.Rails)
	// The first refusal is the one that an error will quote.
	for _, some := range []access.Set{h.node.RequireNative, access.All} {
		for _, class := range allClasses {
			f, refused := h.offer.Refusals[class]
			if !refused {
				f, refused = theirs.Refusals[class]
			}
			if refused && some&class != 0 {
				p.refusals = append(p.refusals, diag.Printable(f))
			}
		}
	}
	if p.address, err = h.port.addressOf(theirs.Name); err != nil {
		return h.unreachable(err)
	}
	return nil
}

// spawn runs f in a goroutine that Close waits for, unless Close has begun.
func (p *peer) spawn(f func()) {
	if !p.closed {
		p.running.Go(f)
	}
}

// touch has the next poll pump the peer.
func (p *peer) touch() {
	if !p.isDue {
		p.isDue, p.hub.due = true, append(p.hub.due, p)
		p.hub.stir()
	}
}

// pump posts what can be posted now.
func (p *peer) pump() {
	if p.closed {
		return
	}
	p.flush()
	for lane := range p.waiting {
		p.issue(lane)
	}
	for _, s := range [...]*pipe{p.outlet, p.inlet} {
		if s != nil {
			s.pump()
		}
	}
	p.flushErrands()
}

// Step posts what is waiting, or else polls.
func (p *peer) Step(int) progress.Status {
	h := p.hub
	h.lock()
	p.pump()
	if p.moved == 0 && p.busy() {
		h.unlock()
		h.poll()
		h.lock()
	}
	defer h.unlock()
	status := p.moved
	p.moved = 0
	if status == progress.Waiting && !p.busy() {
		return progress.Idle
	}
	return status
}

func (p *peer) busy() bool { return len(p.jobs) > 0 || p.lingers && !p.closed }

// Sleep leaves the polling to the hub, until the next errand.
func (p *peer) Sleep() {
	p.hub.lock()
	p.lingers = false
	p.hub.unlock()
	p.hub.watch()
}

// progressed notes that a transfer has begun or ended.
func (p *peer) progressed(t *transfer) {
	p.moved |= progress.Moved
	if len(t.bytes) >= transport.AssistFrom {
		p.moved |= progress.Streaming
	}
	if t.end.pipe == p.inlet && !p.lingers {
		p.lingers = true
		p.task.Wake()
	}
}

// trouble records why something is out of use, until it is cleared.
func (p *peer) trouble(what string, cause diag.Finding) {
	if p.troubles.Note(what, cause) && !p.closed {
		p.hub.node.Impaired(p.name, what, cause)
	}
}

// describe says which devices the session uses now, and what they cannot do.
func (p *peer) describe(path *diag.Path) {
	h := p.hub
	h.lock()
	defer h.unlock()
	devices := []string{deviceOf(h.rails[0].info.Domain)}
	for e := range p.outlet.live {
		if name := deviceOf(e.rail.info.Domain); !slices.Contains(devices, name) {
			devices = append(devices, name)
		}
	}
	path.Device, path.Software = fmt.Sprintf("%s on %s", h.name, strings.Join(devices, ", ")), h.software
	for _, f := range p.refusals {
		diag.Refuse(path, diag.Native.String(), f)
	}
	if h.hazard != nil {
		diag.Refuse(path, "noticing every lost peer", *h.hazard)
	}
	for _, f := range h.lost {
		diag.Refuse(path, "a device", f)
	}
	for what, cause := range p.troubles.All {
		diag.Refuse(path, what, cause)
	}
}

// Deafen closes the inlet for good.
func (p *peer) Deafen() {
	p.hub.lock()
	defer p.hub.unlock()
	p.deaf = true
	p.closeInlet()
}

// Close closes the pipes, and fails the jobs that are left.
func (p *peer) Close() {
	h := p.hub
	p.Deafen()
	h.lock()
	first := !p.closed
	p.closed = true
	if first {
		p.stop()
		p.closeOutlet(diag.Of(errs.ErrClosed))
		p.leave()
		delete(h.peers, p.token)
		h.changed.Broadcast()
	}
	h.unlock()
	p.running.Wait()
	p.aside.Close()
	h.lock()
	defer h.unlock()
	p.bury()
}
