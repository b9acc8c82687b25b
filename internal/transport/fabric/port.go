package fabric

import (
	"encoding/binary"
	"slices"

	"github.com/yonder-rdma/yonder/internal/sys/ofi"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	// The shared endpoint has so many posts in flight, and receives for so many bytes.
	portPosts, portReceives, portBytes = 1024, 256, 2 << 20
	// directSlot is what efa-direct can send, where it does not say.
	directSlot = 8 << 10
	// keptAddresses are so many that no peer uses. A provider may still be sending to them.
	keptAddresses = 64
)

// A port is the endpoint that a hub's peers share.
type port struct {
	*endpoint
	hub       *hub
	reserve   int // of its room, for the peers that have no send under way
	inject    []byte
	addresses map[string]*address
	unused    []*address
	arrivals  []arrival // since the last delivery
}

type address struct {
	name   string
	number uint64
	users  int
}

// An arrival is a segment that waits in its receive until the lock has been let go of.
type arrival struct {
	from    *peer
	op      *post
	segment []byte
}

func (p *port) open(h *hub) (err error) {
	info := h.rails[0].info
	if p.endpoint, err = h.openEndpoint(h.rails[0], portPosts, portReceives, true); err != nil {
		return err
	}
	p.hub, p.inject, p.addresses = h, make([]byte, min(info.MaxInject, smallSlot)), map[string]*address{}
	p.reserve = p.room / 2
	h.offer.Slot = min(info.MaxTransfer, maxSlot)
	if limit, err := p.Option(ofi.MaxMessage); err == nil && limit > 0 {
		h.offer.Slot = int(min(limit, uint64(h.offer.Slot)))
	} else if h.name == efaDirect {
		h.offer.Slot = min(h.offer.Slot, directSlot)
	}
	if h.offer.Slot < minSlot {
		return found("fabric-provider-missing", "the messages of %s have only %d bytes", h.label(), h.offer.Slot)
	}
	return p.listen(p, portBytes, portReceives)
}

func (p *port) addressOf(name []byte) (*address, error) {
	a := p.addresses[string(name)]
	if a == nil {
		number, err := p.Insert(name)
		if err != nil {
			return nil, err
		}
		a = &address{name: string(name), number: number}
		p.addresses[a.name] = a
	}
	a.users++
	p.unused = slices.DeleteFunc(p.unused, func(other *address) bool { return other == a })
	return a, nil
}

func (p *port) release(a *address) {
	a.users--
	if a.users == 0 {
		p.unused = append(p.unused, a)
	}
	if len(p.unused) > keptAddresses {
		p.Remove(p.unused[0].number)
		delete(p.addresses, p.unused[0].name)
		p.unused = slices.Delete(p.unused, 0, 1)
	}
}

// completed takes a message. Anyone on the network can send one, so one without a peer's token is dropped.
func (p *port) completed(op *post, n int, err error) {
	if msg := op.Bufs[0][:n]; err == nil && n > wire.TokenSize {
		if from := p.hub.peers[binary.LittleEndian.Uint64(msg)]; from != nil && from.receive(msg[wire.TokenSize:]) {
			p.arrivals = append(p.arrivals, arrival{from, op, msg[wire.TokenSize:]})
			return
		}
	}
	p.relisten(op)
}
