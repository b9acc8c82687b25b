package conformance

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

type efaDomain struct {
	provider *efaProvider
	info     ofi.Info
	device   int
	direct   bool
	called   atomic.Bool

	// mu guards the endpoints too. It is held for each copy, so none outlasts a Close or a Deregister.
	mu           sync.Mutex
	rand         *rand.Rand
	byKey        map[uint64]*efaRegion
	byDescriptor map[uintptr]*efaRegion
	endpoints    int
	spare        [][]byte // batches
	closed       bool
}

type efaRegion struct {
	bytes  []byte
	access uint64
	on     *efaEndpoint // if it is bound
	closed bool
}

// No two domains share a descriptor, so that one cannot pass for another's.
var efaDescriptors atomic.Uintptr

func (d *efaDomain) enter() {
	efaRequire(!d.called.Swap(true), "THREAD_DOMAIN: two calls on a domain overlap")
	d.mu.Lock()
}

func (d *efaDomain) leave() {
	d.mu.Unlock()
	d.called.Store(false)
}

// enterToRegister returns how to leave.
func (d *efaDomain) enterToRegister() func() {
	if d.info.Threading == ofi.ThreadSafe {
		d.mu.Lock()
		return d.mu.Unlock
	}
	d.enter()
	return d.leave
}

func (d *efaDomain) oneIn(n int) bool { return d.rand.IntN(n) == 0 }

// native reports whether the device does v without the library.
func (d *efaDomain) native(v ofi.Verb) bool {
	return d.direct || v == ofi.Read && d.provider.Read || v == ofi.Write && d.provider.Write
}

// move copies for v. What is no longer mapped is nothing to a device, which has pinned the pages.
func (d *efaDomain) move(v ofi.Verb, dst, src []byte) {
	if !memops.Copy(dst, src) && !d.native(v) {
		efaCounts.fatal.Add(1)
	}
}

func (d *efaDomain) Register(b []byte, access, _ uint64, on ofi.Endpoint) (ofi.MR, error) {
	defer d.enterToRegister()()
	efaRequire(!d.closed, "a domain is used after its Close")
	r := &efaRegion{bytes: b, access: access}
	p := d.provider
	if p.BindsKeys {
		r.on, _ = on.(*efaEndpoint)
		efaRequire(r.on != nil && r.on.efaDomain == d && !r.on.shut, "MR_ENDPOINT: a registration needs an open endpoint of its domain")
	}
	switch {
	case d.direct && (!p.Read && access&(ofi.LocalRead|ofi.RemoteRead) != 0 || !p.Write && access&(ofi.LocalWrite|ofi.RemoteWrite) != 0):
		return ofi.MR{}, efaError("fi_mr_regattr", unix.EOPNOTSUPP)
	case len(b) == 0:
		return ofi.MR{}, efaError("fi_mr_regattr", unix.EINVAL)
	case !efaReserve(&p.pinned, len(b), p.MaxPinned):
		return ofi.MR{}, efaError("fi_mr_regattr", unix.ENOMEM)
	}
	// The provider opens a source to the device's reads, by which it moves long messages.
	if p.Read && (access&ofi.LocalSend != 0 || access&ofi.LocalWrite != 0 && !p.Write) {
		r.access |= ofi.RemoteRead
	}
	mr := ofi.MR{Descriptor: efaDescriptors.Add(1)}
	for mr.Handle = mr.Descriptor; mr.Key == 0 || d.byKey[mr.Key] != nil; {
		mr.Key = uint64(d.rand.Uint32())
	}
	d.byKey[mr.Key], d.byDescriptor[mr.Descriptor] = r, r
	efaCounts.registrations.Add(1)
	return mr, nil
}

func (d *efaDomain) Deregister(mr ofi.MR) {
	defer d.enterToRegister()()
	r := d.byDescriptor[mr.Handle]
	efaRequire(r != nil, "Deregister is given what the domain does not have")
	r.closed = true
	delete(d.byKey, mr.Key)
	delete(d.byDescriptor, mr.Handle)
	d.provider.pinned.Add(int64(-len(r.bytes)))
	efaCounts.registrations.Add(-1)
}

func (d *efaDomain) Close() {
	d.enter()
	defer d.leave()
	efaRequire(!d.closed, "a domain is used after its Close")
	efaRequire(d.endpoints == 0 && len(d.byKey) == 0, "a domain is closed before its endpoints and registrations")
	d.closed = true
}

// at returns n bytes at a virtual address, if the region has them.
func (r *efaRegion) at(address uint64, n int) ([]byte, bool) {
	off, size := address-ofi.Address(r.bytes), uint64(len(r.bytes))
	if off > size || uint64(n) > size-off {
		return nil, false
	}
	return r.bytes[off:][:n], true
}

func (r *efaRegion) serves(e *efaEndpoint) bool { return r.on == nil || r.on == e }
