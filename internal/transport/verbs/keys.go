package verbs

import (
	"errors"
	"slices"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A key is what this end knows of one of the peer's regions. It is guarded by the peer's lock.
type key struct {
	region   uint64
	numa     int
	software bool
	byDevice map[string]wire.Key
	closed   bool
	flying   int    // pieces
	request  uint64 // a withdrawal that waits for them
}

// Rung makes the peer a shortcut.
func (*peer) Rung() diag.Rung { return diag.Native }

// Attach dials the bulk pipes if this is the first region, and asks for its keys.
func (p *peer) Attach(a wire.Answer, engine transport.Link) (*transport.Attachment, error) {
	l, err := p.attach(a.Region, engine)
	if err != nil {
		return nil, err
	}
	return &transport.Attachment{Serves: l.serves, Persists: l.persists, Reaches: l.reaches, Link: l, Describe: l.describe, Detach: func() {}}, nil
}

func (p *peer) attach(region uint64, engine transport.Link) (*link, error) {
	p.mu.Lock()
	if !p.wide && !p.isLoop {
		p.wide = true
		p.mend()
	}
	mended := p.mended
	p.mu.Unlock()
	if mended != nil {
		<-mended
	}
	p.mu.Lock()
	k := p.keys[region]
	if k == nil {
		k = &key{region: region, byDevice: map[string]wire.Key{}}
		p.keys[region] = k
	}
	p.mu.Unlock()
	err := p.askForKeys(k)
	p.mu.Lock()
	defer p.mu.Unlock()
	l := &link{p, k, engine, p.serves(k), p.persists(k)}
	switch {
	case p.gaveUp != nil:
		return nil, *p.gaveUp
	case k.closed:
		l.serves = access.All // To say so.
	}
	return l, err
}

// askForKeys asks for those on the devices that the pipes lead to.
func (p *peer) askForKeys(k *key) error {
	open := &wire.Open{Region: k.region}
	p.mu.Lock()
	for s := range p.live {
		k.software = s.there.Software
		if !slices.Contains(open.Devices, s.there.Device) {
			open.Devices = append(open.Devices, s.there.Device)
		}
	}
	p.mu.Unlock()
	if open.Devices == nil {
		return errors.New("no queue pair reaches the peer just now")
	}
	_, err := p.ask(p.ctx, wire.VerbsNote{Open: open})
	return err
}

// renewKeys asks for the keys that new pipes need, or that have been withdrawn.
func (p *peer) renewKeys() {
	var lacking []*key
	p.mu.Lock()
	for _, k := range p.keys {
		for s := range p.live {
			if _, known := k.byDevice[s.there.Device]; !known && !k.closed {
				lacking = append(lacking, k)
				break
			}
		}
	}
	p.mu.Unlock()
	for _, k := range lacking {
		_ = p.askForKeys(k)
	}
}

func (p *peer) learnKeys(keys *wire.Keys) {
	k := p.keys[keys.Region]
	if k == nil {
		return
	}
	k.numa = keys.NUMA
	for _, e := range p.there {
		if given, ok := keys.ByDevice[e.Device]; ok && !k.closed {
			for _, f := range []**diag.Finding{&given.Refusal, &given.Unpinned, &given.Cached} {
				if *f != nil {
					*f = new(diag.Printable(**f))
				}
			}
			k.byDevice[e.Device] = given
		}
	}
	if keys.Closed {
		p.surrender(0, &wire.Withdraw{Region: k.region, Closed: true})
	}
}

// surrender stops the use of a region's keys, and answers the request once none is in flight.
func (p *peer) surrender(request uint64, w *wire.Withdraw) {
	k := p.keys[w.Region]
	if k == nil {
		k = &key{}
	}
	clear(k.byDevice)
	k.closed, k.request = k.closed || w.Closed, max(k.request, request)
	if !k.closed {
		p.mend()
	}
	p.checkKey(k)
}

func (p *peer) keyReturned(k *key) {
	k.flying--
	p.checkKey(k)
}

func (p *peer) checkKey(k *key) {
	if k.flying > 0 {
		return
	}
	if k.request != 0 {
		p.answer(k.request, wire.VerbsNote{})
		k.request = 0
	}
	if k.closed && p.keys[k.region] == k {
		delete(p.keys, k.region)
	}
}

// Revoke forgets a region that has closed, also one that had no key to withdraw.
func (p *peer) Revoke(region uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.surrender(0, &wire.Withdraw{Region: region, Closed: true})
	p.pump()
}

// serves returns the classes of operation that some pipe can do on a region now.
func (p *peer) serves(k *key) (a access.Set) {
	for s := range p.live {
		a |= s.serves(k)
	}
	return a
}

// persists reports whether some pipe writes to a region, and whatever any has written is durable.
func (p *peer) persists(k *key) bool {
	for _, given := range k.byDevice {
		if given.Serves != 0 && !given.Durable {
			return false
		}
	}
	return p.serves(k)&access.Write != 0
}

func (s *pipe) serves(k *key) access.Set { return k.byDevice[s.there.Device].Serves & s.runs() }

// runs returns the classes that this end's adapter can start.
func (s *pipe) runs() access.Set {
	if s.device.attr.Atomics == ibv.AtomicNone {
		return access.Read | access.Write
	}
	return access.All
}
