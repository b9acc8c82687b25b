package rma

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// An arbiter takes the atomics that reach a region by way of this node's CPU, and sends them through a loopback on
// the one adapter that also performs its peers'. If that fails, the adapter loses its keys and CPUs perform them all.
type arbiter struct {
	node   *Node
	domain *Domain
	link   *link

	cause     atomic.Pointer[diag.Finding] // why no new key allows atomics
	resigning sync.Once
	resigned  atomic.Bool // no key that did is left
}

// Arbitrate has all the atomics on a new region performed by the adapter of the loopback that connect returns.
func (n *Node) Arbitrate(r *region.Region, connect func() (*Loopback, error)) {
	a := &arbiter{node: n}
	loop, err := connect()
	if err == nil {
		a.domain = loop.domain
	}
	r.Arbitrate(a)
	if err == nil {
		a.link, err = loop.attach(r.ID, nil)
	}
	if err == nil && a.link.serves&access.Atomic == 0 {
		loop.mu.Lock()
		err = loop.whyNot(a.link.keys)
		loop.mu.Unlock()
		loop.Revoke(r.ID) // The loopback holds no key, and so would never be told to let go.
	}
	if err != nil {
		a.resign(diag.Of(err))
	}
}

func (a *arbiter) Active() bool { return !a.resigned.Load() }

// resign returns once no adapter performs the atomics of the region or of its grants.
func (a *arbiter) resign(cause diag.Finding) {
	a.resigning.Do(func() {
		n := a.node
		a.cause.Store(&cause)
		for _, r := range snapshot(&n.mu, n.exports) {
			if e := n.export(r); e != nil && r.Arbiter() == region.Arbiter(a) {
				n.withdraw(e, false)
			}
		}
		a.resigned.Store(true)
		n.shared.Impaired("any", "native atomics", cause)
	})
}

func (a *arbiter) Apply(r *region.Region, f wire.Frame, offs []uint64, in, out []byte, t wire.Trailer) bool {
	if !a.Active() {
		return false
	}
	b := newSyncBatch(f.Kind)
	defer b.free()
	sends, returns := f.Kind.Sends(8), f.Kind.Returns(8)
	clear(out)
	for i, off := range offs {
		if status := memops.Check(r.Bytes, r.Size(), f, off); status != wire.OK {
			t.Fail(i, status)
			continue
		}
		b.Offs = append(b.Offs, off+uint64(r.Offset()))
		b.Data = append(b.Data, in[i*sends:][:sends]...)
		b.Bufs = append(b.Bufs, out[i*returns:][:returns])
		b.positions = append(b.positions, i)
	}
	a.link.run(b)
	if b.Err == nil {
		return true
	}

	uncertain := errors.Is(b.Err, errs.ErrUncertain)
	status := wire.DeviceFailed
	if r.Closed() {
		status = wire.Revoked
	} else if !uncertain {
		a.resign(diag.Of(b.Err))
	}
	for k, i := range b.positions {
		switch {
		case !b.Failed(k):
		case uncertain:
			t.Fail(i, status)
			t.SetBegun()
		case status == wire.Revoked:
			t.Fail(i, status)
		default: // The atomic was not applied, and now a CPU may apply it.
			one := f
			one.Count = 1
			outcome := make(wire.Trailer, wire.TrailerSize(1))
			memops.Apply(r.Bytes, r.Size(), one, offs[i:i+1], in[i*sends:], out[i*returns:], outcome)
			if !outcome.OK() {
				t.Fail(i, wire.Storage)
			}
		}
	}
	return true
}
