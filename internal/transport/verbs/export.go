package verbs

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// An export is a region that is registered for peers.
//
// A stale key would kill the queue pair that used it, and once its number has
// come round again it would reach another region. So a peer either says that it
// has stopped using a key, or loses its inlets.
type export struct {
	region  *region.Region
	holders map[*peer]struct{} // guarded by the node's lock

	mu      sync.Mutex // held while it is registered or withdrawn, so that peers hear of both in order
	closed  bool
	keys    map[*device]wire.Key
	entries []*ibv.MR
}

// Export only says that there may be keys. Registering takes too long to do here.
func (*peer) Export(*region.Region) ([]byte, error) { return []byte{1}, nil }

// export returns that of an open region, or nil.
func (n *node) export(r *region.Region) *export {
	n.mu.Lock()
	defer n.mu.Unlock()
	if r != nil && n.exports[r] == nil && r.Borrow(n) {
		n.exports[r] = &export{region: r, holders: map[*peer]struct{}{}, keys: map[*device]wire.Key{}}
	}
	return n.exports[r]
}

// open answers a peer's request for keys.
func (p *peer) open(request uint64, o *wire.Open) {
	n, keys := p.node, &wire.Keys{Region: o.Region, Closed: true, ByDevice: map[string]wire.Key{}}
	e := n.export(n.Regions.Get(o.Region))
	if e != nil {
		e.mu.Lock()
		defer e.mu.Unlock()
		keys.Closed = e.closed
	}
	for _, d := range *p.devices.Load() {
		if keys.Closed || !slices.Contains(o.Devices, d.name) {
			continue
		}
		k := e.key(d)
		keys.ByDevice[d.name], keys.NUMA = k, e.region.Memory.NUMA()
		if k.Serves != 0 {
			n.mu.Lock()
			if _, known := n.peers[p]; known {
				e.holders[p], p.holds[e] = struct{}{}, struct{}{}
			}
			n.mu.Unlock()
		}
	}
	p.answer(request, wire.VerbsNote{Keys: keys})
}

// key registers the region with a device if it has not been. A failure is not kept, since a limit may be raised.
func (e *export) key(d *device) wire.Key {
	if k, ok := e.keys[d]; ok {
		return k
	}
	// The classes that the region does not allow never come this far, and count as served.
	r, k := e.region, wire.Key{Serves: access.All}
	if r.Access&access.Atomic != 0 {
		k.Refusal = d.whyNoAtomics(r)
		if k.Refusal != nil {
			k.Serves &^= access.Atomic
		}
	}
	if d.software && r.Memory.WriteThrough != nil && r.Access&^access.Read != 0 {
		// A peer on another device persists without asking, and so nothing may be left in the caches.
		k.Serves, k.Refusal = access.Read, new(found("ddio-not-durable", "%s is a software device, whose writes stop in the CPU's caches", d.label()))
	}
	var flags ibv.Access
	for class, rights := range map[access.Set]ibv.Access{
		access.Read: ibv.RemoteRead, access.Write: ibv.RemoteWrite | ibv.LocalWrite, access.Atomic: ibv.RemoteAtomic | ibv.LocalWrite,
	} {
		if r.Access&k.Serves&class != 0 {
			flags |= rights
		}
	}
	if flags != 0 && r.Size() > 0 {
		mr, unpinned, refusal := d.expose(r, flags)
		if mr == nil {
			return wire.Key{Refusal: refusal}
		}
		k.Address, k.Key, k.Unpinned, e.entries = ibv.Address(r.Bytes), mr.RemoteKey, unpinned, append(e.entries, mr)
	}
	if r.Memory.Storage.Domain != "" && r.Access&k.Serves&access.Write != 0 {
		k.Durable = r.Memory.NICDurable
		if !k.Durable {
			k.Cached = new(found("ddio-not-durable", "the owner has not declared that what %s writes reaches the persistence domain", d.label()))
		}
	}
	e.keys[d] = k
	return k
}

func (d *device) noAtomics() diag.Finding {
	return found("nic-no-atomics", "%s has no atomics", d.label())
}

// whyNoAtomics says why the device may not run the region's atomics, or returns nil.
func (d *device) whyNoAtomics(r *region.Region) *diag.Finding {
	a, _ := r.Arbiter().(*arbiter)
	switch {
	case d.attr.Atomics == ibv.AtomicNone:
		return new(d.noAtomics())
	case a != nil && a.cause.Load() != nil:
		return a.cause.Load()
	case a == nil && d.attr.Atomics == ibv.AtomicGlobal || a != nil && a.device == d:
		return nil
	case a != nil:
		return new(found("nic-atomics", "the region's atomics all go through %s", a.device.label()))
	}
	return new(found("nic-atomics-not-global", "the atomics of %s hold only among themselves, and not against a CPU's", d.label()))
}

// Evict returns once no adapter can reach a region that is closing.
func (n *node) Evict(r *region.Region) {
	n.withdraw(n.export(r), true)
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.exports, r)
}

// withdraw takes an export's keys back from all of their holders at once, and deregisters it.
func (n *node) withdraw(e *export, closed bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.closed = e.closed || closed
	n.mu.Lock()
	holders := slices.Collect(maps.Keys(e.holders))
	for _, p := range holders {
		delete(p.holds, e)
	}
	clear(e.holders)
	n.mu.Unlock()
	var asking sync.WaitGroup
	for _, p := range holders {
		asking.Go(func() { p.withdraw(&wire.Withdraw{Region: e.region.ID, Closed: e.closed}) })
	}
	asking.Wait()
	for _, mr := range e.entries {
		mr.Close()
	}
	e.entries = nil
	clear(e.keys)
}

func (p *peer) withdraw(w *wire.Withdraw) {
	wait := transport.Grace
	p.mu.Lock()
	if len(p.inlets) == 0 { // A frozen peer is waited for only once.
		wait = 0
	}
	p.mu.Unlock()
	ctx, cancel := context.WithTimeout(p.ctx, wait)
	defer cancel()
	if _, err := p.ask(ctx, wire.VerbsNote{Withdraw: w}); err != nil {
		cause := transport.PeerSlow
		p.eachInlet(func(in *inlet) { in.drop(cause) })
	}
}

// forget ends the node's knowledge of a peer that is closed.
func (n *node) forget(p *peer) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for e := range p.holds {
		delete(e.holders, p)
	}
	delete(n.peers, p)
}
