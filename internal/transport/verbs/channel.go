package verbs

import (
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A message is kept until the peer has acknowledged it. Its completion would not
// do: iWARP gives one before the bytes have left.

// MaxMessage is what fits a slot at both ends.
func (p *peer) MaxMessage() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if s := p.small; s != nil && s.far.Window > 0 {
		return s.maxMessage()
	}
	return 32<<10 - wire.EnvelopeSize
}

func (s *pipe) maxMessage() int { return min(s.far.Slot, s.device.slot) - wire.EnvelopeSize }

// Start makes the peer a channel.
func (p *peer) Start(deliver func([]byte)) { p.deliver.Store(&deliver) }

func (p *peer) deliverSegment(segment []byte) {
	if deliver := p.deliver.Load(); deliver != nil {
		(*deliver)(segment)
	}
}

// Send posts msg at once if the window and the stock allow.
func (p *peer) Send(msg *transport.Message) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.held += len(msg.Bytes)
	if p.held > transport.MaxHeld {
		p.aside.Fail(transport.ErrHeld)
	}
	p.enqueue(msg)
	p.pump()
}

func (p *peer) free(msg *transport.Message) {
	p.held -= len(msg.Bytes)
	msg.Free()
}

// Poll takes the completions of the devices that messages come and go through.
func (p *peer) Poll() {
	for _, d := range *p.messengers.Load() {
		d.poll()
	}
}

// Sleep has the devices wake whoever waits.
func (p *peer) Sleep() {
	for _, d := range *p.devices.Load() {
		d.watch()
	}
}

// enqueue keeps short messages from waiting behind long ones.
func (p *peer) enqueue(msg *transport.Message) {
	p.outbox[cost(len(msg.Bytes) > transport.MaxPacked)].Push(msg)
}

// sendMessages adds what the small pipe can take, and sends aside what it never could.
func (p *peer) sendMessages() {
	s := p.small
	for sent := true; sent; {
		sent = false
		for lane := range p.outbox {
			switch box := &p.outbox[lane]; {
			case box.Len() == 0:
			case s == nil || s.far.Window == 0 || len(box.All()[0].Bytes) > s.maxMessage():
				msg := box.Pop()
				p.aside.Send([]byte{wire.AsideSegment}, msg.Bytes)
				p.free(msg)
				sent = true
			case s.unacked.Len() < s.far.Window && s.send(box.All()[0].Bytes):
				s.unacked.Push(box.Pop())
				sent = true
			}
		}
	}
	// With half of its window unacknowledged, the peer cannot wait for a message that goes its way.
	if in := p.owed; in != nil && int(in.received-in.acked) >= in.window/2 && (s == nil || s.far.Window == 0 || !s.send(nil)) {
		p.ackAside()
	}
	if s != nil {
		s.seal()
	}
}

// send adds a segment in its envelope, and reports whether it could.
func (s *pipe) send(segment []byte) bool {
	if s.spare() < 1 {
		return false
	}
	var pc piece
	var flags uint32
	n, room := wire.EnvelopeSize+len(segment), s.chain.inlined[s.chain.n][:]
	if n <= s.inline {
		flags = ibv.Inline
	} else if bounce, ok := s.borrow(n); ok {
		pc.bounce, room = bounce, s.device.bytesOf(bounce)
	} else {
		return false
	}
	wire.Envelope{Pipe: s.id, Ack: s.peer.takeAck()}.Put(room)
	copy(room[wire.EnvelopeSize:], segment)
	s.add(ibv.Send, room[:n], s.device.bouncing.LocalKey, 0, 0).Flags |= flags
	s.push(pc)
	return true
}

// takeAck returns an acknowledgement that the caller will send.
func (p *peer) takeAck() wire.Ack {
	in := p.owed
	if in == nil {
		return wire.Ack{}
	}
	in.acked = in.received
	return wire.Ack{Pipe: in.id, Count: in.received}
}

// ackAside sends what is owed through the control connection.
func (p *peer) ackAside() {
	if in := p.owed; in != nil && in.acked != in.received {
		p.tell(wire.VerbsNote{Ack: new(p.takeAck())})
	}
}

// arrived counts a message whose slot can take another.
func (p *peer) arrived(a arrival) {
	p.acknowledge(a.ack)
	if !a.segment {
		return
	}
	if p.owed != a.inlet {
		p.ackAside()
		p.owed = a.inlet
		p.noteMessengers()
	}
	a.inlet.received++
	p.keepTime()
}

func (p *peer) acknowledge(ack wire.Ack) {
	s := p.small
	if s == nil || s.id != ack.Pipe || ack.Count-s.acked > uint32(s.unacked.Len()) {
		return
	}
	for ; s.acked != ack.Count; s.acked++ {
		p.free(s.unacked.Pop())
	}
}

// noteMessengers follows a change of the small pipe, at either end.
func (p *peer) noteMessengers() {
	var devices []*device
	if p.owed != nil {
		devices = append(devices, p.owed.device)
	}
	if s := p.small; s != nil && (devices == nil || devices[0] != s.device) {
		devices = append(devices, s.device)
	}
	p.messengers.Store(&devices)
}
