package verbs

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/fifo"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/sanitize"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A peer is one session's part of the transport: its channel, its shortcut, and the task that drives both.
type peer struct {
	node       *node
	name       string
	aside      transport.Aside
	required   access.Set // the classes that must not go to the engine
	isLoop     bool
	requests   transport.Requests[wire.VerbsNote]
	task       *progress.Task
	failed     chan diag.Finding
	ctx        context.Context
	stop       context.CancelFunc
	running    sync.WaitGroup
	closing    sync.Once
	deliver    atomic.Pointer[func([]byte)]
	devices    atomic.Pointer[[]*device] // that it has used
	messengers atomic.Pointer[[]*device] // those of them that carry messages
	holds      map[*export]struct{}      // guarded by the node's lock

	// Set before the first pipe or inlet.
	here     []endpoint
	there    []wire.Endpoint
	patience time.Duration

	mu       sync.Mutex
	routes   []route
	pipes    []*pipe // all that are not yet forgotten
	small    *pipe   // nil while there is none
	bulk     []*pipe
	inlets   map[uint32]*inlet
	troubles transport.Troubles
	gaveUp   *diag.Finding
	deaf     bool
	mender
	serving int // the peer's requests

	outbox [transport.Lanes]fifo.Queue[transport.Message]
	held   int    // bytes of messages, there and unacknowledged
	owed   *inlet // that segments last came through

	keys     map[uint64]*key
	jobs     map[*transport.Batch]*job
	waiting  [transport.Lanes]transport.Turns[job]
	unserved fifo.Queue[job] // within issue
	starved  bool
	moved    progress.Status // since the last step
	pollGap  time.Duration
	nextPoll time.Duration
	ticker   *time.Timer
	ticking  bool
}

func (n *node) newPeer(name string, aside transport.Aside, here []endpoint, required access.Set) (*peer, error) {
	p := &peer{
		node: n, name: name, aside: aside, here: here, required: required, failed: make(chan diag.Finding, 1),
		holds: map[*export]struct{}{}, inlets: map[uint32]*inlet{},
		keys: map[uint64]*key{}, jobs: map[*transport.Batch]*job{},
	}
	p.mended = make(chan struct{})
	p.devices.Store(new([]*device))
	p.messengers.Store(new([]*device))
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return nil, errs.ErrClosed
	}
	n.peers[p] = struct{}{}
	p.task = n.Workers.NewTask(p, true)
	p.ctx, p.stop = context.WithCancel(context.Background())
	aside.Start(p.hear)
	return p, nil
}

// offer returns this end's.
func (p *peer) offer() wire.VerbsOffer {
	o := wire.VerbsOffer{Patience: p.node.Patience()}
	for _, e := range p.here {
		o.Endpoints = append(o.Endpoints, e.Endpoint)
	}
	return o
}

// learn takes the peer's offer.
func (p *peer) learn(offer wire.VerbsOffer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.there = offer.Endpoints[:min(len(offer.Endpoints), maxEndpoints)]
	for i := range p.there {
		e := &p.there[i]
		e.Device, e.Type = sanitize.Text(e.Device), sanitize.Text(e.Type)
	}
	p.patience = max(min(p.node.Patience(), offer.Patience), transport.MinPatience)
	p.routes = routes(p.here, p.there, memory.NUMAHere())
}

// prepare makes one of this end's endpoints ready for a queue pair.
func (p *peer) prepare(e endpoint) (site, error) {
	at, err := e.locate()
	if err == nil {
		err = e.device.equip()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if devices := *p.devices.Load(); err == nil && !slices.Contains(devices, e.device) {
		p.devices.Store(new(append(slices.Clip(devices), e.device)))
	}
	return at, err
}

// spawn runs f in a goroutine that Close waits for, unless Close has begun. The caller holds the lock.
func (p *peer) spawn(f func()) {
	if p.ctx.Err() == nil {
		p.running.Go(f)
	}
}

// trouble records why something is out of use, until it is cleared. The caller holds the lock.
func (p *peer) trouble(what string, cause diag.Finding) {
	if p.troubles.Note(what, cause) && p.ctx.Err() == nil {
		p.node.Impaired(p.name, what, cause)
	}
}

// live yields the pipes that take work. The caller holds the lock.
func (p *peer) live(yield func(*pipe) bool) {
	if p.small != nil && !yield(p.small) {
		return
	}
	for _, s := range p.bulk {
		if !yield(s) {
			return
		}
	}
}

// describe says which devices the session uses now, and which it cannot.
func (p *peer) describe(path *diag.Path) {
	p.mu.Lock()
	defer p.mu.Unlock()
	var names []string
	for s := range p.live {
		names, path.Software = append(names, s.device.name), s.here.Software || s.there.Software
	}
	slices.Sort(names)
	path.Device, path.Stripes = strings.Join(slices.Compact(names), ", "), max(len(p.bulk), 1)
	if names == nil {
		path.Device = "the control connection"
	}
	for what, cause := range p.troubles.All {
		diag.Refuse(path, what, cause)
	}
}

// Close destroys the queue pairs, and fails the work that is left.
func (p *peer) Close() {
	p.closing.Do(func() {
		p.Deafen()
		p.mu.Lock()
		p.stop()
		for _, s := range p.pipes {
			s.fail(diag.Of(errs.ErrClosed))
		}
		p.sendMessages()
		if p.ticker != nil { // The last replies still reach a peer that is left.
			p.ticker.Stop()
		}
		p.mu.Unlock()
		p.running.Wait()
		p.aside.Close()
		p.mu.Lock()
		for _, j := range p.jobs {
			j.paused = false
			p.settle(j)
		}
		p.mu.Unlock()
		for _, d := range *p.devices.Load() {
			d.serve(p)
		}
		p.node.forget(p)
	})
}
