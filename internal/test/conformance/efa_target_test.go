package conformance

import (
	"bytes"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

type efaStatus uint8

const (
	efaOK efaStatus = iota
	efaBadDescriptor
	efaBadKey
	efaTooLong
	efaUnknownPeer
	efaNoEndpoint
	efaGone
)

// efaFailures have the numbers that the provider gives to the device's statuses.
var efaFailures = [...]ofi.Failure{
	efaBadDescriptor: {Errno: ofi.Errno(unix.EINVAL), Detail: "the local memory is no longer registered"},
	efaBadKey:        {Errno: ofi.Errno(unix.EINVAL), Detail: "the peer has no such key, right or range"},
	efaTooLong:       {Errno: ofi.Errno(unix.EMSGSIZE), Detail: "the receive is shorter than the message"},
	efaUnknownPeer:   {Errno: ofi.Errno(unix.ENOTCONN), Detail: "the peer has not inserted this endpoint"},
	efaNoEndpoint:    {Errno: ofi.Errno(unix.ENOTCONN), Detail: "the peer's endpoint does not exist"},
	efaGone:          {Errno: ofi.Errno(unix.ECONNABORTED), Detail: "the peer has stopped answering"},
}

// progress does the library's part of the work, and then a turn of the device's.
func (e *efaEndpoint) progress() {
	e.polling = true
	e.match()
	for len(e.parked) > 0 {
		e.serve(efaTakeAny(e.rand, &e.parked))
	}
	e.turn()
	e.polling = false
}

// serve does one piece of a peer's operation.
func (e *efaEndpoint) serve(p efaPacket) {
	if !e.direct && e.polling {
		e.handshaken[p.from] = true
	}
	switch {
	// On efa even the device's operations wait for a handshake between the libraries.
	case !e.direct && !e.polling && !(e.native(p.verb) && e.handshaken[p.from]):
		p.data = bytes.Clone(p.data)
		e.parked = append(e.parked, p)
	case p.status != efaOK:
		e.answer(p, p.status, nil)
	case p.verb == ofi.Send:
		e.assemble(p)
	case e.direct && e.known[p.from] == nil:
		e.answer(p, efaUnknownPeer, nil)
	default:
		e.access(p)
	}
}

var efaRemoteRights = [...]uint64{ofi.Read: ofi.RemoteRead, ofi.Write: ofi.RemoteWrite}

// access judges each piece by itself, so a write that fails may have landed in part.
func (e *efaEndpoint) access(p efaPacket) {
	var place []byte
	var allowed bool
	if r := e.byKey[p.key]; r != nil && r.serves(e) && r.access&efaRemoteRights[p.verb] != 0 {
		place, allowed = r.at(p.address+uint64(p.offset), p.length)
	}
	switch {
	case !allowed:
		if !e.native(p.verb) {
			efaCounts.fatal.Add(1)
		}
		e.answer(p, efaBadKey, nil)
	case p.verb == ofi.Read:
		e.answer(p, efaOK, place)
	default:
		e.move(p.verb, place, p.data)
		e.answer(p, efaOK, nil)
	}
}

// assemble leaves the piece that completes a message unanswered, until a receive takes it.
func (e *efaEndpoint) assemble(p efaPacket) {
	if p.length < p.size {
		m := p.link.partial[p.id]
		if m.data == nil {
			m.data = make([]byte, p.size)
		}
		m.length += copy(m.data[p.offset:], p.data)
		if m.length < p.size {
			p.link.partial[p.id] = m
			e.answer(p, efaOK, nil)
			return
		}
		delete(p.link.partial, p.id)
		p.data = m.data
	} else if len(e.posted) == 0 {
		p.data = bytes.Clone(p.data)
	}
	e.waiting = append(e.waiting, p)
	e.match()
}

// match gives the oldest receive any message.
func (e *efaEndpoint) match() {
	for len(e.posted) > 0 && len(e.waiting) > 0 {
		f := e.posted[0]
		p := efaTakeAny(e.rand, &e.waiting)
		f.status = efaTooLong
		if p.size <= f.size {
			f.status = e.copyLocal(f, 0, p.data)
			f.received = p.size
		}
		e.posted = e.posted[1:]
		e.done = append(e.done, f)
		e.answer(p, f.status, nil)
	}
}

func (e *efaEndpoint) answer(p efaPacket, status efaStatus, read []byte) {
	if p.link.closed {
		return
	}
	p.status = status
	p.carried = len(read)
	head, data := e.addPacket(p.link, len(read))
	copy(head, p.bytes())
	e.move(p.verb, data, read)
	e.wake(p.link)
}
