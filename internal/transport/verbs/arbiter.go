package verbs

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// An arbiter sends the atomics that reach a region by way of this node's CPU
// through a loop on the one adapter that also runs its peers'. If that fails,
// the adapter loses its keys and CPUs run them all.
type arbiter struct {
	device    *device
	link      *link
	cause     atomic.Pointer[diag.Finding] // why no key allows atomics any more
	resigning sync.Once
	resigned  atomic.Bool // and none that did is left
}

// arbitrate gives a region an arbiter, if there is an adapter whose atomics need one.
func (n *node) arbitrate(r *region.Region) {
	all, _ := n.endpoints()
	all = slices.DeleteFunc(all, func(e endpoint) bool { return e.device.attr.Atomics != ibv.AtomicHCA })
	if len(all) == 0 || r.Size() == 0 {
		return
	}
	score := func(e endpoint) []int {
		return []int{cost(e.Software), -int(e.Gbps), cost(far(e.NUMA, r.Memory.NUMA()))}
	}
	best := slices.MinFunc(all, func(a, b endpoint) int { return slices.Compare(score(a), score(b)) })
	a := &arbiter{device: best.device}
	r.Arbitrate(a)
	loop, err := n.loop(slices.DeleteFunc(all, func(e endpoint) bool { return portName(e.Endpoint) != portName(best.Endpoint) }))
	if err == nil {
		a.link, err = loop.attach(r.ID, nil)
	}
	if err == nil && a.link.serves&access.Atomic == 0 {
		loop.mu.Lock()
		err = loop.whyNot(a.link.key)
		loop.mu.Unlock()
		loop.Revoke(r.ID) // It holds no key, and so would never be told to let go.
	}
	if err != nil {
		a.resign(diag.Of(err))
	}
}

// loop returns the one that the regions on a device share.
func (n *node) loop(here []endpoint) (p *peer, err error) {
	n.looking.Lock()
	defer n.looking.Unlock()
	d := here[0].device
	if p = n.loops[d]; p != nil && len(p.failed) > 0 {
		p.Close()
		p = nil
	}
	if p == nil {
		p, err = n.newLoop(here)
		n.loops[d] = p
	}
	return p, err
}

func (a *arbiter) Active() bool { return !a.resigned.Load() }

// resign returns once no adapter runs the region's atomics.
func (a *arbiter) resign(cause diag.Finding) {
	a.resigning.Do(func() {
		n := a.device.node
		a.cause.Store(&cause)
		var exports []*export
		n.mu.Lock()
		for r, e := range n.exports {
			if r.Arbiter() == region.Arbiter(a) {
				exports = append(exports, e)
			}
		}
		n.mu.Unlock()
		for _, e := range exports {
			n.withdraw(e, false)
		}
		a.resigned.Store(true)
		n.Impaired("any", "native atomics", cause)
	})
}

func (a *arbiter) Apply(r *region.Region, f wire.Frame, offs []uint64, in, out []byte, t wire.Trailer) bool {
	if !a.Active() {
		return false
	}
	e := spareErrands.Get().(*errand)
	defer e.free()
	e.Kind, e.Size = f.Kind, f.Size
	sends, returns := f.Kind.Sends(8), f.Kind.Returns(8)
	clear(out)
	for i, off := range offs {
		if status := memops.Check(r.Bytes, r.Size(), f, off); status != wire.OK {
			t.Fail(i, status)
			continue
		}
		e.Offs, e.Data, e.places = append(e.Offs, off+uint64(r.Offset())), append(e.Data, in[i*sends:][:sends]...), append(e.places, i)
		e.Bufs = append(e.Bufs, out[i*returns:][:returns])
	}
	a.link.run(e)
	if e.Err == nil {
		return true
	}
	status := wire.DeviceFailed
	if r.Closed() {
		status = wire.Revoked
	} else if !errors.Is(e.Err, errs.ErrUncertain) {
		a.resign(diag.Of(e.Err))
	}
	for k, i := range e.places {
		switch {
		case !e.Failed(k):
		case errors.Is(e.Err, errs.ErrUncertain):
			t.Fail(i, status)
			t.SetBegun()
		case status == wire.Revoked:
			t.Fail(i, status)
		default: // It was not applied, and now a CPU may.
			one, outcome := f, make(wire.Trailer, wire.TrailerSize(1))
			one.Count = 1
			memops.Apply(r.Bytes, r.Size(), one, offs[i:i+1], in[i*sends:], out[i*returns:], outcome)
			if !outcome.OK() {
				t.Fail(i, wire.Storage)
			}
		}
	}
	return true
}
