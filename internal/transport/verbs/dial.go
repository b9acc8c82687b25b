package verbs

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"slices"
	"sync"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	// The depths of the send queues, which an adapter keeps in pinned memory.
	smallDepth, bulkDepth = 64, 512
	// maxTried limits the routes that are tried side by side.
	maxTried = 16
	// safeMTU fits in a frame of 1,500 bytes.
	safeMTU = 1024
)

// dialSmall gives the peer a small pipe: by the best route, or else by the best of the next that works.
func (p *peer) dialSmall(ctx context.Context) (*pipe, error) {
	p.mu.Lock()
	routes := slices.Clone(p.routes)
	// A rail that is carrying work is a better bet than one that has just failed.
	if len(p.bulk) > 0 {
		routes = slices.Insert(routes, 0, p.bulk[0].route)
	}
	p.mu.Unlock()
	if len(routes) == 0 {
		return nil, noRoute(p.here, p.there)
	}
	pipes, errs := p.dialEach(ctx, routes[:1], true)
	if errs[0] != nil && ctx.Err() == nil {
		pipes, _ = p.dialEach(ctx, mostPromising(routes[1:]), true)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range pipes {
		if p.small == nil && s.cause == nil {
			p.small = s
			p.noteMessengers()
			p.employ(s)
		} else {
			s.fail(errSpare)
		}
	}
	if p.small == nil {
		return nil, cmp.Or[error](errs[0], found("rdma-unreachable", "%v failed right after its trial", routes[0]))
	}
	if p.small.far.Window == 0 {
		p.trouble("messages", found("nic-no-shared-receive", "the peer's %s has no shared receive queue", p.small.there.Device))
	}
	if errs[0] != nil && !routes[0].shares(p.small.route) {
		p.trouble(railName(routes[0]), diag.Of(errs[0]))
	}
	return p.small, nil
}

var errSpare = diag.Of(errors.New("a better route works"))

// mostPromising picks routes to try side by side: first one for each rail, so that no port is left out.
func mostPromising(routes []route) []route {
	picked := rails(routes, nil)
	for _, r := range routes {
		if !slices.Contains(picked, r) {
			picked = append(picked, r)
		}
	}
	picked = picked[:min(len(picked), maxTried)]
	return slices.DeleteFunc(slices.Clone(routes), func(r route) bool { return !slices.Contains(picked, r) })
}

func railName(r route) string { return "rail " + portName(r.here.Endpoint) }

// dialBulk gives each rail that lacks one a bulk pipe: by its best route, or else by another.
func (p *peer) dialBulk(ctx context.Context) {
	var tried []route
	for round := range 2 {
		p.mu.Lock()
		taken := p.bulkRoutes()
		routes := slices.DeleteFunc(slices.Clone(p.routes), func(r route) bool {
			return p.small == nil || !r.like(p.small.route) || slices.ContainsFunc(taken, r.shares) || slices.Contains(tried, r)
		})
		if round == 0 && p.small != nil {
			tried = rails(slices.Insert(routes, 0, p.small.route), taken)
			routes = tried[:min(len(tried), transport.MaxStripes-len(taken))]
		} else {
			routes = mostPromising(routes)
		}
		p.mu.Unlock()
		pipes, errs := p.dialEach(ctx, routes, false)
		p.mu.Lock()
		for i, err := range errs {
			if err != nil && round == 0 {
				p.trouble(railName(routes[i]), diag.Of(err))
			}
		}
		for _, s := range pipes {
			if s.cause == nil && len(p.bulk) < transport.MaxStripes && !slices.ContainsFunc(p.bulkRoutes(), s.shares) {
				p.bulk = append(p.bulk, s)
				p.employ(s)
			} else {
				s.fail(errSpare)
			}
		}
		p.mu.Unlock()
	}
}

func (p *peer) bulkRoutes() (routes []route) {
	for _, s := range p.bulk {
		routes = append(routes, s.route)
	}
	return routes
}

// employ follows the choice of a pipe. The caller holds the lock.
func (p *peer) employ(s *pipe) {
	s.employed = true
	p.troubles.Clear(railName(s.route))
	if cramped := cmp.Or(s.device.cramped, s.far.Cramped); cramped != nil {
		p.trouble("full-size buffers", diag.Printable(*cramped))
	}
	p.pump()
}

// dialEach tries routes side by side. It returns the pipes that work, in order, and each route's error.
func (p *peer) dialEach(ctx context.Context, routes []route, small bool) ([]*pipe, []error) {
	pipes, errs := make([]*pipe, len(routes)), make([]error, len(routes))
	var dialling sync.WaitGroup
	for i, r := range routes {
		dialling.Go(func() { pipes[i], errs[i] = p.dial(ctx, r, small) })
	}
	dialling.Wait()
	return slices.DeleteFunc(pipes, func(s *pipe) bool { return s == nil }), errs
}

// dial makes a pipe and proves it, with packets of one byte and then with full ones.
func (p *peer) dial(ctx context.Context, r route, small bool) (*pipe, error) {
	began := progress.Now()
	s, err := p.lay(ctx, r, small)
	// rdma_cm picks its ports without asking TCP, which may hold one. Then it fails at once.
	for try := 1; err != nil && r.here.device.iwarp && try < 4 && ctx.Err() == nil && progress.Now()-began < p.patience/4; try++ {
		s, err = p.lay(ctx, r, small)
	}
	if err == nil {
		err = s.prove(ctx, 1)
	}
	if err != nil {
		return nil, err
	}
	if err = s.prove(ctx, wire.PadSize); err == nil {
		return s, nil
	}
	cause := found("roce-mtu-mismatch", "%v: small packets pass, and those of %d bytes do not", r, r.mtu)
	if r.mtu <= safeMTU || s.device.iwarp {
		return nil, cause
	}
	smaller := r
	smaller.mtu = safeMTU
	if s, err = p.dial(ctx, smaller, small); err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		if i := slices.Index(p.routes, r); i >= 0 {
			p.routes[i] = smaller
		}
		p.trouble(fmt.Sprint("an MTU of ", r.mtu), cause)
	}
	return s, err
}

// trialContext limits one step in the trial of a route.
func (p *peer) trialContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, max(p.patience/4, transport.MinPatience))
}

// lay makes a queue pair at each end of a route, and joins them.
func (p *peer) lay(ctx context.Context, r route, small bool) (*pipe, error) {
	here, err := p.prepare(r.here)
	if err != nil {
		return nil, err
	}
	d, depth := here.device, bulkDepth
	if small || d.cramped != nil {
		depth = smallDepth
	}
	q, err := here.newQueuePair(depth, 0, nil)
	if err != nil {
		return nil, err
	}
	s := &pipe{queuePair: q, route: r, peer: p, pieces: make([]piece, depth)}
	c := &wire.Connect{
		From: r.from, To: r.to, MTU: r.mtu, QP: q.number, PSN: mathrand.Uint32N(1 << 24),
		Reads: min(int(d.attr.MaxReadsStarted), maxReads), Messages: small, Secret: make([]byte, secretSize),
	}
	rand.Read(c.Secret)
	c.Pipe = p.node.lastPipe.Add(1)%(1<<31-1) + 1
	if err = s.connect(ctx, here, c); err == nil {
		err = s.enrol(c.Pipe)
	}
	if err != nil {
		q.halt()
		q.destroy()
		p.tell(wire.VerbsNote{Drop: &wire.Drop{Pipe: c.Pipe}})
		return nil, err
	}
	return s, nil
}

func (s *pipe) connect(ctx context.Context, here site, c *wire.Connect) error {
	answer, err := s.peer.ask(ctx, wire.VerbsNote{Connect: c})
	a := answer.Accept
	switch {
	case err != nil:
		return err
	case a == nil || a.Reads < 1 || a.Reads > c.Reads || a.Window < 0 || a.Window > 0 && a.Slot < 1024:
		return errors.New("the peer's queue pair is not as it was asked for")
	}
	s.far = *a
	if !s.device.iwarp {
		return s.join(here, s.there, c, a.QP, a.Reads, 1, s.peer.patience)
	}
	ctx, cancel := s.peer.trialContext(ctx)
	defer cancel()
	return s.call(ctx, s.route, c.Secret, a, a.Reads)
}

// enrol hands the pipe to its peer and its device. From now on only fail ends it.
func (s *pipe) enrol(id uint32) error {
	p, d := s.peer, s.device
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.gaveUp != nil || p.ctx.Err() != nil {
		return errors.New("the path has been given up")
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	s.id, d.pipes[id], p.pipes = id, s, append(p.pipes, s)
	return nil
}

// prove writes n bytes to the far pad and reads as many back, or fails the pipe.
func (s *pipe) prove(ctx context.Context, n int) error {
	p := s.peer
	ctx, cancel := p.trialContext(ctx)
	defer cancel()
	posted := false
	passed := await(ctx, s.device.drain, func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		if !posted && s.cause == nil {
			if posted = s.spare() >= 2; posted {
				s.addPad(ibv.Write, n)
				s.addPad(ibv.Read, n)
				s.push(piece{})
			}
			s.post()
		}
		return s.cause != nil || posted && !s.busy()
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	if !passed {
		s.fail(found("rdma-unreachable", "%v: a read had no answer", s.route))
	}
	if s.cause != nil {
		return *s.cause
	}
	return nil
}
