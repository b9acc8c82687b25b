package fabric

import (
	"math/rand/v2"
	"time"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	remoteRights = ofi.RemoteRead | ofi.RemoteWrite
	// setback is how long a registration that has failed is not tried again.
	setback = time.Second
)

// A scope is where a registration holds: on a rail, or with some providers on one endpoint.
type scope struct {
	hub          *hub
	rail         *rail
	on           ofi.Endpoint // or nil
	live         map[uintptr]ofi.MR
	small, large stock
	closed       bool

	refusal    *diag.Finding // of the latest buffer
	quietUntil time.Duration
}

func (h *hub) newScope(r *rail, on ofi.Endpoint) *scope {
	s := &scope{hub: h, rail: r, on: on, live: map[uintptr]ofi.MR{}}
	s.small, s.large = stock{scope: s, small: true}, stock{scope: s}
	return s
}

// A pin is a registration, or stands for one that the provider has no need of.
type pin struct {
	ofi.MR
	scope  *scope
	base   uint64 // the address that the provider takes for 0
	rights uint64

	// Those of a region.
	users   int
	pending bool
	refusal *diag.Finding
	expires time.Duration // the refusal
}

// place returns how a peer names b, which lies within the pin.
func (p *pin) place(b []byte) wire.Place {
	if p.rights&remoteRights == 0 {
		return wire.Place{}
	}
	return wire.Place{Address: ofi.Address(b) - p.base, Key: p.Key}
}

// pinsLocally reports whether the provider's own accesses need a registration, or would otherwise make one each time.
func (s *scope) pinsLocally() bool { return s.rail.info.MRMode&ofi.MRLocal != 0 || s.hub.striped }

// register may run without the lock if the scope is concurrent. Its pin has to be kept.
func (s *scope) register(b []byte, rights uint64) (p pin, err error) {
	p = pin{scope: s, rights: rights}
	if rights == 0 || rights&remoteRights == 0 && !s.pinsLocally() {
		return p, nil
	}
	info, key := &s.rail.info, rand.Uint64()>>1 // Nobody can guess it, where the provider leaves it to us.
	if info.KeySize > 0 && info.KeySize < 8 {
		key >>= 64 - 8*info.KeySize
	}
	if info.MRMode&ofi.MRVirtAddr == 0 {
		p.base = ofi.Address(b)
	}
	p.MR, err = s.rail.Register(b, rights, key, s.on)
	return p, err
}

func (s *scope) keep(p pin) pin {
	if p.Handle != 0 {
		s.live[p.Handle] = p.MR
	}
	return p
}

// pinOnce registers memory until unpin. Nothing is cached, since Go frees memory unseen.
func (s *scope) pinOnce(b []byte, rights uint64) (pin, error) {
	p, err := s.register(b, rights)
	return s.keep(p), err
}

// forget reports whether the pin was still registered, and leaves it to the caller to deregister.
func (p *pin) forget() bool {
	if p.Handle == 0 || p.scope.closed {
		return false
	}
	delete(p.scope.live, p.Handle)
	return true
}

func (p *pin) unpin() {
	if p.forget() {
		p.scope.rail.Deregister(p.MR)
	}
	p.MR = ofi.MR{}
}

// accepts reports whether the device registers memory with a right.
func (s *scope) accepts(right uint64) bool {
	p, err := s.pinOnce(make([]byte, smallSlot), right)
	p.unpin()
	return err == nil
}

func (s *scope) close() {
	s.closed = true
	for _, mr := range s.live {
		s.rail.Deregister(mr)
	}
}
