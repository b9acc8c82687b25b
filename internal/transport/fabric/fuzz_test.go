package fabric

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"slices"
	"testing"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
	"github.com/yonder-rdma/yonder/internal/test/malformed"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A tape is an aside that counts the answers sent through it.
type tape struct {
	answers int
	failure error
}

func (*tape) Start(func([]byte)) {}
func (*tape) Close()             {}
func (a *tape) Fail(err error)   { a.failure = err }

func (a *tape) Send(parts ...[]byte) {
	if n := new(wire.FabricNote); json.Unmarshal(slices.Concat(parts...)[1:], n) == nil && n.Answer {
		a.answers++
	}
}

// withoutProvider returns a peer of a hub that opens no endpoint, and sends nothing but aside.
func withoutProvider(aside *tape) *peer {
	n := &node{Node: &transport.Node{Regions: new(region.Table), Log: slog.New(slog.DiscardHandler)}, System: System{Machine: host.This}}
	h := &hub{node: n, choice: &choice{name: "none", rails: []ofi.Info{{}}}, pipes: maxPipes}
	h.port.addresses = map[string]*address{"known": {}}
	p := &peer{hub: h, aside: aside, lingers: true, keys: map[uint64]*key{}}
	p.sending = [2]int{1 << 30, 1 << 30}
	return p
}

// The peer's port decides the methods, and nothing of it reaches a path unfit to print.
func FuzzPort(f *testing.F) {
	f.Add([]byte(`{"slot":8192,"rails":1,"rma":3,"native":1,"chunks":true,"refusals":{"2":{"id":"\u001b[2J"},"255":{}}}`))
	f.Add([]byte(`{"rma":255,"native":255,"kernel":"this"}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		var theirs wire.FabricPort
		if json.Unmarshal(text, &theirs) != nil {
			return
		}
		p := withoutProvider(new(tape))
		p.hub.offer, theirs.Name = wire.FabricPort{Slot: maxSlot, Rails: 1, RMA: access.Read, Native: access.Read, Kernel: "this"}, []byte("known")
		if err := p.learn(theirs); err != nil || p.slot > maxSlot || p.methods != agreedMethods(theirs, p.hub.offer) || p.methods[access.Write] == byDevice || p.methods.using(byChunks) != 0 {
			t.Errorf("it would use %v and slots of %d: %v", p.methods, p.slot, err)
		}
		for _, refusal := range p.refusals {
			malformed.Refused(t, refusal)
		}
	})
}

// Each line comes aside. Every request is answered, unless the session ends.
func FuzzNotes(f *testing.F) {
	for _, notes := range [][]wire.FabricNote{
		{{ID: 1, Pipe: 1, Connect: [][]byte{{1}}}, {ID: 2, Open: 7}, {Ready: []bool{true}}, {ID: 3, Drop: true}, {Dropped: &diag.Finding{}}},
		{{Answer: true, Keys: &wire.FabricKeys{Region: 7, Serves: 255, Places: make([]wire.Place, 2)}}, {ID: 4, Withdraw: 7}},
	} {
		var lines bytes.Buffer
		for _, n := range notes {
			lines.WriteByte(wire.AsideNote)
			_ = json.NewEncoder(&lines).Encode(n)
		}
		f.Add(append(wire.Bell{Sent: 1 << 63, Dozing: true}.Append(append(lines.Bytes(), wire.AsideBell)), '\n', wire.AsideSegment, wire.Knock))
	}
	f.Fuzz(func(t *testing.T, lines []byte) {
		aside, asked := new(tape), 0
		p, k := withoutProvider(aside), &key{FabricKeys: wire.FabricKeys{Region: 7, Places: make([]wire.Place, 2)}}
		workers := progress.NewManual()
		defer workers.Close()
		p.hub.task = workers.NewTask(p.hub, false)
		p.address, p.slot, p.ends, p.methods[access.Read], p.keys[7] = new(address), minSlot, 2, byDevice, k
		for line := range bytes.Lines(lines) {
			if n := new(wire.FabricNote); line[0] == wire.AsideNote && json.Unmarshal(line[1:], n) == nil && !n.Answer &&
				(n.Connect != nil || n.Open != 0 || n.Withdraw != 0 && n.ID != 0 || n.Withdraw == 0 && n.Drop) {
				asked++
			}
			p.hear(line)
		}
		p.running.Wait()
		p.hub.running.Wait()
		if !malformed.Refused(t, aside.failure) && aside.answers != asked || len(p.keys) > 1 {
			t.Errorf("it has answered %d of %d, and keeps %v", aside.answers, asked, p.keys)
		}
		if k.Region != 7 || k.Serves&^access.Read != 0 || len(k.Places) != p.ends {
			t.Errorf("it would use %+v", k)
		}
	})
}

// Errands come, and then a chunk. Neither may reach past a region or its rights.
func FuzzErrands(f *testing.F) {
	const size, readable, writable = 256, 1, 2
	ask := wire.Errand{Word: wire.AskWrite, Pipe: 1, ID: 5, Region: writable, Off: size - 8, Size: 8}
	read := wire.Errand{Word: wire.AskRead, Pipe: 1, Region: readable, Size: size}
	f.Add(read.Append(ask.Append(nil)), wire.Chunk{Errand: 5, Off: 4, Data: []byte("data")}.Append(nil))
	f.Add(ask.Append(ask.Append(nil)), wire.Chunk{Errand: 5, Off: 5, Data: []byte("data")}.Append(nil))
	read.Word = wire.AskWrite
	f.Add(read.Append(nil), wire.Chunk{Data: []byte("data")}.Append(nil))
	f.Fuzz(func(t *testing.T, errands, chunk []byte) {
		p, mem := withoutProvider(new(tape)), make([]byte, 4*size)
		p.address, p.slot, p.methods = new(address), minSlot, methods{access.Read: byChunks, access.Write: byChunks}
		p.inlet = &pipe{peer: p, number: 1, holds: map[uint64]*hold{
			readable: {peer: p, bytes: mem[readable*size:][:size], serves: access.Read, pins: []*pin{{}}},
			writable: {peer: p, bytes: mem[writable*size:][:size], serves: access.Write, pins: []*pin{{}}},
		}}
		e := &end{endpoint: &endpoint{}, pipe: p.inlet, transfers: map[uint64]*transfer{}}
		p.inlet.ends = []*end{e}
		if len(errands) > 0 {
			p.receive(errands)
		}
		for _, tr := range e.transfers {
			from, may := len(mem)-cap(tr.bytes), map[role]int{sends: readable, receives: writable}[tr.role]
			if may == 0 || from < may*size || from+len(tr.bytes) > (may+1)*size || len(e.transfers) > depth {
				t.Fatalf("it has begun %+v", tr.Errand)
			}
		}
		op := newPost(e, ofi.Receive, 0, slot{})
		op.Bufs[0] = chunk
		e.completed(op, len(chunk), nil)
		clear(mem[writable*size:][:size])
		if !bytes.Equal(mem, make([]byte, len(mem))) {
			t.Error("a chunk has landed outside its region")
		}
	})
}

// An injector is an endpoint that has room at last.
type injector struct{ ofi.Endpoint }

func (injector) Inject([]byte, uint64) error { return nil }

func TestAPeerThatTakesNoMessagesIsLost(t *testing.T) {
	aside := new(tape)
	p := withoutProvider(aside)
	p.address, p.slot = new(address), maxSlot
	hold := func(n int) {
		for p.hub.port.inject = nil; n > 0; n -= minSlot {
			p.send(transport.NewMessage(minSlot))
		}
	}
	hold(transport.MaxHeld)
	p.hub.port.endpoint, p.hub.port.inject = &endpoint{Endpoint: injector{}}, make([]byte, maxSlot)
	p.flush()
	hold(transport.MaxHeld)
	if aside.failure != nil {
		t.Fatalf("what has been sent still counts: %v", aside.failure)
	}
	hold(1)
	if aside.failure != transport.ErrHeld {
		t.Errorf("got %v", aside.failure)
	}
}
