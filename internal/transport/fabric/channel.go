package fabric

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/fifo"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// One peer may hold so many small slots, and large ones for so many bytes. A frozen one then leaves enough to the others.
const smallQuota, largeQuota = 64, 1 << 20

// A channel is a peer's use of the port. Its arrays have the small messages first, and then the large.
type channel struct {
	token, theirToken uint64
	address           *address
	slot              int // the smaller of the two ends'
	outbox            [2]fifo.Queue[transport.Message]
	held              int                // bytes, there
	errands           *transport.Message // that is being filled, or nil
	sending           [2]int
	refusedAt         time.Duration // since when the port has had no room for it, or 0
	// The latest small messages, in case the node closes before the provider has sent them.
	recent      [8]*transport.Message
	transmitted int
	welcomed    chan error // during the trial
	bell
}

func sizeClass(n int) int {
	if n <= smallSlot {
		return 0
	}
	return 1
}

// A segments is a peer as the engine sees it.
type segments struct{ *peer }

// MaxMessage leaves room for the token.
func (p segments) MaxMessage() int { return p.slot - wire.TokenSize }

// Start has the engine's segments delivered.
func (p segments) Start(deliver func([]byte)) { p.deliver.Store(&deliver) }

// Poll is for the engine's waits.
func (p segments) Poll() { p.hub.poll() }

// Sleep ends such a wait.
func (p segments) Sleep() { p.hub.watch() }

// Send sends a segment.
func (p segments) Send(msg *transport.Message) {
	p.hub.lock()
	p.send(msg)
	p.hub.unlock()
}

func (p *peer) send(msg *transport.Message) {
	if p.closed {
		msg.Free()
		return
	}
	if outbox := &p.outbox[sizeClass(wire.TokenSize+len(msg.Bytes))]; outbox.Len() > 0 || !p.transmit(msg) {
		outbox.Push(msg)
		p.held += len(msg.Bytes)
		if p.held > transport.MaxHeld {
			p.aside.Fail(transport.ErrHeld)
		}
	}
	p.countSent()
}

func (p *peer) say(word byte) {
	msg := transport.NewMessage(1)
	msg.Bytes[0] = word
	p.send(msg)
}

// sendErrand leaves it to the next pump, so that several share a message.
func (p *peer) sendErrand(e wire.Errand) {
	if p.errands == nil {
		p.errands = transport.NewMessage(smallSlot)
		p.errands.Bytes = p.errands.Bytes[:0]
		p.touch()
	}
	p.errands.Bytes = e.Append(p.errands.Bytes)
	if wire.TokenSize+len(p.errands.Bytes)+wire.ErrandSize > smallSlot {
		p.flushErrands()
	}
}

func (p *peer) flushErrands() {
	if msg := p.errands; msg != nil {
		p.errands = nil
		p.send(msg)
	}
}

// knock begins the trial of the channel.
func (p *peer) knock() <-chan error {
	p.hub.lock()
	defer p.hub.unlock()
	p.say(wire.Knock)
	return p.welcomed
}

func (p *peer) flush() {
	for i := range p.outbox {
		for outbox := &p.outbox[i]; outbox.Len() > 0; outbox.Pop() {
			n := len(outbox.All()[0].Bytes)
			if !p.transmit(outbox.All()[0]) {
				break
			}
			p.held -= n
		}
	}
}

// transmit reports whether it has taken msg. If not, the peer will be pumped when that may have changed.
func (p *peer) transmit(msg *transport.Message) bool {
	port, n := &p.hub.port, wire.TokenSize+len(msg.Bytes)
	class := sizeClass(n)
	var err error
	switch {
	case n <= len(port.inject):
		err = port.Inject(p.enclose(port.inject, msg), p.address.number)
	case p.hasItsShare(class):
		return false
	default:
		err = p.post(msg, n)
	}
	switch {
	case err == nil && p.refusedAt != 0:
		p.refusedAt = 0
		p.troubles.Clear(messages)
	case err == ofi.ErrAgain:
		if !p.divert(msg) {
			return false
		}
	case err != nil:
		p.lose(err)
	}
	if class == 0 {
		oldest := &p.recent[p.transmitted%len(p.recent)]
		p.transmitted++
		msg, *oldest = *oldest, msg
	}
	if msg != nil {
		msg.Free()
	}
	return true
}

// hasItsShare reports whether the peer is to wait for its own sends. Those to a frozen one may never end.
func (p *peer) hasItsShare(class int) bool {
	quota := [...]int{smallQuota, largeQuota / p.slot}
	return p.sending[class] >= quota[class] || p.sending[class] > 0 && p.hub.port.room < p.hub.port.reserve
}

func (p *peer) post(msg *transport.Message, n int) error {
	port := &p.hub.port
	s, err := port.scope.slotFor(n)
	if err != nil {
		return ofi.ErrAgain // Others will come free.
	}
	op := newPost(p, ofi.Send, p.address.number, s)
	op.Bufs[0], op.Descriptors[0] = p.enclose(s.bytes, msg), s.descriptor
	if err = port.post(op); err == nil {
		p.sending[sizeClass(n)]++
	}
	return err
}

// divert follows a refusal, and sends msg aside if the port has had no room for a long while.
func (p *peer) divert(msg *transport.Message) bool {
	now := progress.Now()
	p.refusedAt = cmp.Or(p.refusedAt, now)
	if p.welcomed != nil || now-p.refusedAt < p.hub.node.Patience()/4 {
		p.touch()
		return false
	}
	if _, known := p.troubles.Cause(messages); !known {
		p.trouble(messages, found("fabric-no-room", "%s takes no messages for this peer, which go through the control connection", p.hub.label()))
	}
	p.aside.Send([]byte{wire.AsideSegment}, msg.Bytes)
	return true
}

func (p *peer) enclose(room []byte, msg *transport.Message) []byte {
	return append(binary.LittleEndian.AppendUint64(room[:0], p.theirToken), msg.Bytes...)
}

// completed ends a send.
func (p *peer) completed(op *post, _ int, err error) {
	class := sizeClass(len(op.Bufs[0]))
	p.sending[class]--
	if err != nil {
		p.lose(err)
	} else if p.outbox[class].Len() > 0 {
		p.touch()
	}
}

// lose ends the trial, or the session.
func (p *peer) lose(err error) {
	if !p.welcome(err) && !p.closed {
		p.aside.Fail(fmt.Errorf("%s: %w", p.hub.label(), err))
	}
}

// welcome gives the trial its outcome, and reports whether it is still under way or has failed.
func (p *peer) welcome(err error) bool {
	if p.welcomed == nil {
		return false
	}
	select {
	case p.welcomed <- err:
	default:
	}
	if err == nil {
		p.welcomed = nil
	}
	return true
}

// receive acts on a message, or reports that it is a segment for the caller to deliver without the lock.
func (p *peer) receive(msg []byte) (segment bool) {
	p.countReceived()
	switch word := msg[0]; {
	case word < wire.Knock:
		return true
	case p.address == nil || p.closed:
	case word == wire.Knock:
		p.say(wire.Welcome)
	case word == wire.Welcome:
		p.welcome(nil)
	default:
		for e := range wire.Errands(msg) {
			switch e.Word {
			case wire.AskRead, wire.AskWrite:
				p.runErrand(e)
			case wire.Proceed, wire.Done, wire.Declined:
				p.hearOfErrand(e)
			}
		}
	}
	return false
}

func (p *peer) deliverSegment(segment []byte) {
	if deliver := p.deliver.Load(); deliver != nil {
		(*deliver)(segment)
	}
}

// leave sends the last replies aside, where they come before the session's end. The engine does not mind getting them twice.
func (p *peer) leave() {
	last := p.recent[:]
	for i := range p.outbox {
		for p.outbox[i].Len() > 0 {
			last = append(last, p.outbox[i].Pop())
		}
	}
	for _, msg := range last {
		if msg != nil && msg.Bytes[0] < wire.Knock {
			p.aside.Send([]byte{wire.AsideSegment}, msg.Bytes)
		}
	}
	if p.address != nil {
		p.hub.port.release(p.address)
	}
}
