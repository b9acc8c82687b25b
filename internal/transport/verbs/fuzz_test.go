package verbs

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/test/malformed"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A tape is an aside that counts the answers sent through it.
type tape struct {
	mu      sync.Mutex
	answers int
	failure error
}

func (*tape) Start(func([]byte)) {}
func (*tape) Close()             {}
func (a *tape) Fail(err error)   { a.failure = err }

func (a *tape) Send(parts ...[]byte) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if n := new(wire.VerbsNote); json.Unmarshal(slices.Concat(parts...)[1:], n) == nil && n.Answer {
		a.answers++
	}
}

// inTrial returns a peer that has no device to use.
func inTrial(t *testing.T, aside *tape, here []endpoint) *peer {
	workers := progress.NewManual()
	t.Cleanup(workers.Close)
	n := newNode(&transport.Node{Regions: new(region.Table), Workers: workers.Pool, Log: slog.New(slog.DiscardHandler), Timeout: 10 * time.Second})
	p, err := n.newPeer("the peer", aside, here, 0)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func FuzzOffer(f *testing.F) {
	here, there := offer("a0 roce-v2 10.0.0.1/24", "b1 infiniband fe80::1/64", "rxe0 iwarp 10.1.0.1/24")
	for _, o := range []wire.VerbsOffer{
		{Endpoints: there, Patience: time.Second},
		{Endpoints: []wire.Endpoint{{Device: "\x1b[2J", Type: "roce\n", Gbps: -1e300}}, Patience: -1},
		{Endpoints: []wire.Endpoint{{Type: there[0].Type, Address: there[0].Address, MTU: -1}}},
	} {
		text, _ := json.Marshal(o)
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var theirs wire.VerbsOffer
		if json.Unmarshal(text, &theirs) != nil {
			return
		}
		p := inTrial(t, new(tape), here)
		defer p.Close()
		p.learn(theirs)
		if p.patience < transport.MinPatience || p.patience > p.node.Patience() || len(p.there) > maxEndpoints {
			t.Errorf("it has a patience of %v, with %d endpoints", p.patience, len(p.there))
		}
		malformed.Refused(t, noRoute(p.here, p.there))
		for _, r := range mostPromising(p.routes) {
			malformed.Printable(t, r.String())
			if r.there != p.there[r.to] || r.there.Type != r.here.Type || !slices.Contains([]int{256, 512, 1024, 2048, 4096}, r.mtu) {
				t.Errorf("it would try %v, with an MTU of %d", r, r.mtu)
			}
		}
	})
}

// Each line comes aside. Every request is answered, unless the session ends.
func FuzzNotes(f *testing.F) {
	rude := &diag.Finding{ID: "\x1b[2J", Evidence: "\n"}
	for _, notes := range [][]wire.VerbsNote{
		{{ID: 1, Connect: &wire.Connect{From: 0, To: -1}}, {ID: 2, Drop: &wire.Drop{Pipe: 1}}, {ID: 3, Open: &wire.Open{Region: 1}}, {Retry: true}},
		{{Answer: true, Keys: &wire.Keys{Region: 7, ByDevice: map[string]wire.Key{"a0": {Refusal: rude, Cached: rude}, "other": {}}}}, {Ack: &wire.Ack{}}},
		{{ID: 4, Withdraw: &wire.Withdraw{Region: 7}}, {Dropped: &wire.Drop{Cause: *rude}}, {GiveUp: rude}, {GiveUp: rude}},
	} {
		var lines bytes.Buffer
		for _, n := range notes {
			lines.WriteByte(wire.AsideNote)
			_ = json.NewEncoder(&lines).Encode(n)
		}
		f.Add(lines.Bytes())
	}
	_, there := offer("a0 roce-v2 10.0.0.2/24")
	f.Fuzz(func(t *testing.T, lines []byte) {
		aside, asked := new(tape), 0
		p, k := inTrial(t, aside, nil), &key{region: 7, byDevice: map[string]wire.Key{}}
		p.learn(wire.VerbsOffer{Endpoints: there})
		p.keys[k.region] = k
		for line := range bytes.Lines(lines) {
			if n := new(wire.VerbsNote); line[0] == wire.AsideNote && json.Unmarshal(line[1:], n) == nil && !n.Answer && !n.Retry &&
				(n.Connect != nil || n.Drop != nil || n.Dropped == nil && (n.Open != nil || n.Withdraw != nil && n.ID != 0)) {
				asked++
			}
			p.hear(line)
		}
		p.Close()
		p.node.close()
		if !malformed.Refused(t, aside.failure) && aside.answers != asked || len(p.inlets) > 0 || len(p.keys) > 1 || len(k.byDevice) > 1 {
			t.Errorf("it has answered %d of %d, and keeps %v, %v and %v", aside.answers, asked, p.inlets, p.keys, k.byDevice)
		}
		given := k.byDevice["a0"]
		for _, told := range []*diag.Finding{p.gaveUp, given.Refusal, given.Unpinned, given.Cached} {
			if told != nil {
				malformed.Refused(t, told)
			}
		}
	})
}

func TestAPeerThatAcknowledgesNothingIsLost(t *testing.T) {
	aside := new(tape)
	p := inTrial(t, aside, nil)
	defer p.Close()
	const size = 4096
	send := func(n int) {
		for ; n > 0; n -= size {
			p.Send(transport.NewMessage(size))
		}
	}
	send(transport.MaxHeld) // These go aside.
	full := &pipe{queuePair: &queuePair{device: &device{equipment: equipment{slot: 2 * size}}}, far: wire.Accept{Window: 1, Slot: 2 * size}}
	full.unacked.Push(transport.NewMessage(0))
	p.small = full
	send(transport.MaxHeld)
	if aside.failure != nil {
		t.Fatalf("what has been sent still counts: %v", aside.failure)
	}
	send(1)
	if aside.failure != transport.ErrHeld {
		t.Errorf("got %v", aside.failure)
	}
	p.small = nil
}
