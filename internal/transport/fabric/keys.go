package fabric

import (
	"errors"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A key is what this end knows of one of the peer's regions.
type key struct {
	wire.FabricKeys
	pipe    uint32        // the outlet that they have been asked for
	refusal *diag.Finding // of the owner's
	closed  bool
	flying  int    // transfers
	request uint64 // a withdrawal that waits for them
}

// Rung makes the peer a shortcut.
func (*peer) Rung() diag.Rung { return diag.Native }

// Attach dials the outlet if this is the first region, and asks for its keys.
func (p *peer) Attach(a wire.Answer, engine transport.Link) (*transport.Attachment, error) {
	p.hub.lock()
	defer p.hub.unlock()
	k := p.keys[a.Region]
	if k == nil {
		k = &key{FabricKeys: wire.FabricKeys{Region: a.Region}}
		p.keys[a.Region] = k
	}
	if k.refusal != nil {
		k.pipe = 0 // A limit may have been raised.
	}
	for p.mend(); p.mending && !p.knows(k); {
		p.hub.changed.Wait()
	}
	l := &link{peer: p, key: k, engine: engine, allows: a.Access & readWrite, serves: p.serves(k)}
	if k.closed {
		l.serves = p.methods.using(byDevice) // so that its errors say that it has closed
	}
	if !k.closed && (!p.knows(k) || k.refusal != nil) {
		l.refusal = new(p.whyNot(k))
	}
	native := l.serves & p.methods.using(byDevice)
	return &transport.Attachment{Serves: native, Assists: l.serves &^ native, Link: l, Describe: l.describe, Detach: func() {}}, nil
}

// knows reports whether the owner has had its say on a region.
func (p *peer) knows(k *key) bool { return k.closed || p.outlet != nil && k.pipe == p.outlet.number }

// serves returns the classes of operation on a region that the outlet can take now.
func (p *peer) serves(k *key) access.Set {
	if k.closed || !p.knows(k) {
		return 0
	}
	return k.Serves
}

// renewKey asks for the keys of one region that lacks them, and reports whether there was one.
func (p *peer) renewKey() bool {
	for _, k := range p.keys {
		if p.knows(k) {
			continue
		}
		number := p.outlet.number
		_, err := p.askUnlocked(wire.FabricNote{Pipe: number, Open: k.Region})
		k.refusal = nil
		if k.pipe != number {
			k.pipe, k.Serves = number, 0
		}
		if err != nil {
			k.refusal = new(diag.Of(err))
		}
		return true
	}
	return false
}

// learnKeys takes what an answer says of a region.
func (p *peer) learnKeys(n wire.FabricNote) {
	if n.Withdraw != 0 {
		p.surrender(n.Withdraw, 0)
	} else if n.Keys == nil || len(n.Keys.Places) != p.ends {
		return
	} else if k := p.keys[n.Keys.Region]; k != nil {
		k.FabricKeys, k.pipe = *n.Keys, n.Pipe
		k.Serves &= p.methods.using(byDevice, byOwner, byChunks)
	}
}

// surrender stops the use of a region that has closed, and answers the request once nothing is in flight.
func (p *peer) surrender(region, request uint64) {
	k := p.keys[region]
	if k == nil {
		k = &key{}
	}
	k.closed, k.request = true, max(k.request, request)
	p.checkKey(k)
	p.settleAll()
}

func (p *peer) checkKey(k *key) {
	if k.flying > 0 || !k.closed {
		return
	}
	if k.request != 0 {
		p.answer(k.request, wire.FabricNote{})
		k.request = 0
	}
	if p.keys[k.Region] == k {
		delete(p.keys, k.Region)
	}
}

// Revoke forgets a region that has closed, also one that had no key to withdraw.
func (p *peer) Revoke(region uint64) {
	p.hub.lock()
	defer p.hub.unlock()
	p.surrender(region, 0)
}

// whyNot gives the reason that the outlet does not serve a region.
func (p *peer) whyNot(k *key) diag.Finding {
	if cause, ok := p.troubles.Cause(pipes); ok {
		return cause
	} else if k.refusal != nil {
		return *k.refusal
	}
	return diag.Of(errors.New("no endpoint reaches the region"))
}
