package verbs

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory"
	gpumem "github.com/yonder-rdma/yonder/internal/memory/device"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/transport/direct"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// These tests reach where a program cannot: they forge keys, and make a real
// device stand in for one that the lab lacks. tools/lab/test runs them.

// A bench is a loop on real devices, whose engine is this CPU.
type bench struct {
	*peer
	t        *testing.T
	emulated atomic.Int32
	heard    chan []byte
}

func newBench(t *testing.T, devices string, change func(*device)) *bench {
	if os.Getenv("YONDER_LAB") == "" {
		t.Skip("it runs in the lab: see tools/lab/test")
	}
	choices, _ := transport.Chosen("", []string{devices})
	n := newNode(&transport.Node{Regions: new(region.Table), Workers: progress.NewPool(0), Log: slog.New(slog.DiscardHandler), Timeout: 2 * time.Second, Devices: choices})
	t.Cleanup(func() {
		n.Regions.Close()
		n.close()
		n.Workers.Close()
	})
	here, err := n.endpoints()
	check(t, err)
	if change != nil {
		change(here[0].device)
	}
	b := &bench{t: t, heard: make(chan []byte, 1000)}
	b.peer, err = n.newLoop(here)
	check(t, err)
	b.locked(func() { b.required = 0 })
	b.Start(func(msg []byte) { b.heard <- bytes.Clone(msg) })
	return b
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (b *bench) locked(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

func (b *bench) until(what string, over func() bool) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if !await(ctx, b.pollAll, func() (done bool) { b.locked(func() { done = over() }); return done }) {
		b.t.Fatal("gave up waiting until", what)
	}
}

type counted struct {
	transport.Link
	posts *atomic.Int32
}

func (c counted) Post(b *transport.Batch) *progress.Task {
	c.posts.Add(1)
	return c.Link.Post(b)
}

func (b *bench) link(m *memory.Memory) (*link, []byte) {
	r, err := b.node.Regions.Add(region.NewID(), m, access.All)
	check(b.t, err)
	l, err := b.attach(r.ID, counted{direct.ToRegion(r), &b.emulated})
	check(b.t, err)
	return l, r.Bytes
}

func (l *link) do(kind wire.Kind, value byte) error {
	e := spareErrands.Get().(*errand)
	defer e.free()
	e.Kind, e.Size, e.Offs, e.Data = kind, 8, append(e.Offs, 0), append(e.Data, value, 0, 0, 0, 0, 0, 0, 0)
	l.run(e)
	return e.Err
}

func (l *link) path() (p diag.Path) {
	l.peer.describe(&p)
	l.describe(&p)
	return p
}

func (b *bench) send(n int) {
	msg := transport.NewMessage(n)
	copy(msg.Bytes, bytes.Repeat([]byte{7}, n))
	b.Send(msg)
}

func (b *bench) echoes(n int) {
	b.t.Helper()
	b.send(n)
	b.until("a message arrives", func() bool {
		return len(b.heard) > 0 && bytes.Equal(<-b.heard, bytes.Repeat([]byte{7}, n))
	})
}

// forge spoils a key or mends it, and returns the pipe that it will meet.
func (b *bench) forge(l *link) (s *pipe) {
	b.until("there is a pipe", func() bool { return b.small != nil && b.mended == nil })
	b.locked(func() {
		s = b.small
		k := l.key.byDevice[s.there.Device]
		k.Key ^= 1
		l.key.byDevice[s.there.Device] = k
	})
	return s
}

func globalAtomics(d *device) {
	if !d.iwarp {
		d.attr.Atomics = ibv.AtomicGlobal
	}
}

func TestABadAccessCostsOnePipeAndNoWork(t *testing.T) {
	for _, device := range []string{"rxe0", "siw0"} {
		t.Run(device, func(t *testing.T) {
			b := newBench(t, device, globalAtomics)
			l, mem := b.link(memory.Borrow(make([]byte, 8)))
			broken := b.forge(l)
			if err := l.do(wire.Write, 1); err != nil || mem[0] != 1 || b.emulated.Load() != 1 {
				t.Fatalf("the engine did not take the write over: %v, the byte is %d", err, mem[0])
			}
			b.echoes(100)
			if b.forge(l) == broken {
				t.Fatal("the pipe is the same")
			}
			if err := l.do(wire.Write, 2); err != nil || mem[0] != 2 || b.emulated.Load() != 1 || l.path().Write != diag.Native {
				t.Fatalf("the next write was not native: %v, %v", err, l.path())
			}

			b.forge(l)
			if err := l.do(wire.Add, 1); device == "rxe0" && (!errors.Is(err, errs.ErrUncertain) || mem[0] != 2) {
				t.Fatalf("an atomic was repeated: %v, the byte is %d", err, mem[0])
			}
			b.locked(func() { b.required = access.Write })
			if err := l.do(wire.Write, 9); !errors.Is(err, errs.ErrNotNative) || mem[0] == 9 {
				t.Fatalf("a write that must be native gave %v", err)
			}
		})
	}
}

func TestAdapterWithGlobalAtomicsRunsThemUnasked(t *testing.T) {
	b := newBench(t, "rxe0", globalAtomics)
	l, mem := b.link(memory.Borrow(make([]byte, 8)))
	check(t, errors.Join(l.do(wire.Add, 3), l.do(wire.Xor, 6)))
	if mem[0] != 5 || b.emulated.Load() != 0 || l.path().Atomic != diag.Native {
		t.Fatalf("the byte is %d, over %v", mem[0], l.path())
	}
}

// The stand-in refuses to pin as the kernel does on fsdax. Where it is asked to page on demand, it pins.
func TestMemoryThatCannotBePinnedIsPagedOnDemand(t *testing.T) {
	for name, c := range map[string]struct {
		operations uint32
		rung       diag.Rung
		refused    string
	}{
		"reads and writes": {ibv.ODPRead | ibv.ODPWrite, diag.Native, "pinning"},
		"only reads":       {ibv.ODPRead, "", "native"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, "rxe0", nil)
			d := b.here[0].device
			d.attr.ODP, d.attr.ODPOverRC = ibv.ODPSupported, c.operations
			d.register = func(mem []byte, a ibv.Access) (*ibv.MR, error) {
				if a&ibv.OnDemand == 0 {
					return nil, syscall.EOPNOTSUPP
				}
				return d.pd.Register(mem, a&^ibv.OnDemand)
			}
			file := "/dev/shm/" + name
			check(t, os.WriteFile(file, make([]byte, 1<<16), 0o600))
			defer os.Remove(file)
			m, err := memory.MapFile(file, true)
			check(t, err)
			l, mem := b.link(m)
			check(t, l.do(wire.Write, 1))
			p := l.path()
			said := slices.ContainsFunc(p.Refusals, func(r diag.Refusal) bool { return r.Path == c.refused && r.ID == "fsdax-needs-odp" })
			if mem[0] != 1 || p.Write != c.rung || (b.emulated.Load() == 0) != (c.rung == diag.Native) || !said {
				t.Fatalf("the byte is %d, over %v", mem[0], p)
			}
		})
	}
}

func TestAdapterWithNoSharedReceiveQueueStillReadsAndWrites(t *testing.T) {
	b := newBench(t, "siw0", func(d *device) { d.attr.MaxSRQ = 0 })
	l, mem := b.link(memory.Borrow(make([]byte, 8)))
	check(t, l.do(wire.Write, 1))
	b.echoes(20000)
	if p := l.path(); mem[0] != 1 || b.emulated.Load() != 0 || p.Refusals[0].ID != "nic-no-shared-receive" {
		t.Fatalf("the byte is %d, over %v", mem[0], p)
	}
}

func TestRegionThatNoAdapterCanArbitrateLeavesNoKey(t *testing.T) {
	b := newBench(t, "rxe0", nil)
	d := b.here[0].device
	d.register = func(mem []byte, a ibv.Access) (*ibv.MR, error) {
		if len(mem) == 24 {
			return nil, syscall.ENOMEM
		}
		return d.pd.Register(mem, a)
	}
	r, err := b.node.Regions.Add(region.NewID(), memory.Borrow(make([]byte, 24)), access.All)
	check(t, err)
	b.node.arbitrate(r)
	loop := b.node.loops[d]
	loop.mu.Lock()
	defer loop.mu.Unlock()
	if a := r.Arbiter().(*arbiter); a.Active() || len(loop.keys) > 0 {
		t.Fatalf("it resigned for %v, and left %d keys", a.cause.Load(), len(loop.keys))
	}
}

type hiddenGPU struct{ gpumem.GPU }

func (hiddenGPU) Quiesce()                                {}
func (hiddenGPU) Expose([]byte) (*os.File, uint64, error) { return nil, 0, errors.New("it is hidden") }

// Nothing completes on an idle pipe, so nothing would bring the transfer up again.
func TestGPUThatIsNotRegisteredGoesToTheEngineAtOnce(t *testing.T) {
	b := newBench(t, "rxe0", nil)
	l, mem := b.link(memory.Borrow(make([]byte, 8)))
	m := memory.Borrow(bytes.Repeat([]byte{1}, 8))
	m.GPU = hiddenGPU{}
	local, err := b.node.Regions.Add(region.NewID(), m, access.All)
	check(t, err)
	l.Post(&transport.Batch{Kind: wire.Write, Size: 8, Offs: []uint64{0}, Bufs: [][]byte{local.Bytes}, Local: local, Finished: func() {}})
	b.locked(b.pump)
	if b.emulated.Load() != 1 || mem[0] != 1 {
		t.Fatalf("the engine has had %d posts, and the byte is %d", b.emulated.Load(), mem[0])
	}
}

func TestAdapterThatFailsIsGivenUp(t *testing.T) {
	b := newBench(t, "rxe0", nil)
	l, mem := b.link(memory.Borrow(make([]byte, 8)))
	b.here[0].device.hear(ibv.Event{Kind: ibv.EventDeviceFatal})
	check(t, l.do(wire.Write, 1))
	b.echoes(100)
	if cause := <-b.failed; cause.ID != "rdma-device-failed" || mem[0] != 1 {
		t.Fatalf("the byte is %d, and the cause %v", mem[0], cause)
	}
}

func TestIWARPInletTakesOnlyTheCallWithItsSecret(t *testing.T) {
	b := newBench(t, "siw0", nil)
	r, secret := b.routes[0], bytes.Repeat([]byte{1}, secretSize)
	answer, err := b.ask(t.Context(), wire.VerbsNote{Connect: &wire.Connect{Pipe: 1, MTU: r.mtu, Reads: 1, Secret: secret}})
	check(t, err)
	call := func(secret []byte) error {
		q, err := site{endpoint: r.here}.newQueuePair(1, 0, nil)
		check(t, err)
		defer q.destroy()
		defer q.halt()
		return q.call(t.Context(), r, secret, answer.Accept, 1)
	}
	if call(make([]byte, secretSize)) == nil || call(secret[:1]) == nil {
		t.Fatal("a stranger got in")
	}
	check(t, call(secret))
}

func TestSlotOfAMessageThatWasCutShortComesBack(t *testing.T) {
	b := newBench(t, "rxe0 rxe1", nil)
	b.overCable()
	b.shape("add dev lab0 root netem rate 100kbit")
	b.send(30000)
	time.Sleep(250 * time.Millisecond)
	b.locked(func() { b.small.fail(errSpare) })
	b.until("the inlet is gone", func() bool { return len(b.heard) > 0 && len(b.pipes) <= 1 })
	b.shape("del dev lab0 root")

	d := b.here[len(b.here)-1].device
	firstIsBack := func() bool {
		d.polling.Lock()
		defer d.polling.Unlock()
		return d.receives[0].turn > 1
	}
	d.drain()
	if firstIsBack() {
		t.Fatal("the kernel has completed the slot, and no sweep is needed")
	}
	for end := time.Now().Add(time.Minute); !firstIsBack(); time.Sleep(100 * time.Millisecond) {
		b.echoes(100)
		if time.Now().After(end) {
			t.Fatal("the slot is lost")
		}
	}
}

// overCable moves the loop's pipe to the link from rxe0 to rxe1.
func (b *bench) overCable() {
	b.locked(func() {
		b.routes = slices.DeleteFunc(b.routes, func(r route) bool { return r.here.Device != "rxe0" || r.there.Device != "rxe1" })
		b.small.fail(errSpare)
	})
	b.until("the pipe takes the cable", func() bool { return b.small != nil })
}

func (b *bench) shape(args string) { check(b.t, exec.Command("sh", "-c", "tc qdisc "+args).Run()) }

// The other end of this loop's pipe is its own inlet, so the test stands in for a peer that waits for its window.
func TestAcknowledgementThatWasLostWithItsPipeIsSentAgain(t *testing.T) {
	b := newBench(t, "rxe0", nil)
	b.echoes(100)
	b.until("the message is counted", func() bool { return b.owed != nil })
	spy := &overheard{Aside: b.aside}
	b.locked(func() {
		b.takeAck()
		b.aside = spy
		b.small.fail(errSpare)
		if !spy.acked.Load() {
			t.Error("the pipe failed, and no acknowledgement went aside")
		}
	})
}

type overheard struct {
	transport.Aside
	acked atomic.Bool
}

func (o *overheard) Send(parts ...[]byte) {
	if bytes.Contains(bytes.Join(parts, nil), []byte(`"count":1}`)) {
		o.acked.Store(true)
	}
	o.Aside.Send(parts...)
}

func TestPipeThatStallsLeavesBuffersForTheOthers(t *testing.T) {
	b := newBench(t, "rxe0 rxe1", nil)
	b.overCable()
	l, _ := b.link(memory.Borrow(make([]byte, 1<<17)))
	b.shape("add dev lab0 root netem loss 100%")
	defer b.shape("del dev lab0 root")
	d := b.here[0].device
	b.locked(func() { d.slots, d.free = d.slots[:8], 8*unitsInSlot })
	for range 20 {
		l.Post(&transport.Batch{Kind: wire.Read, Size: 1 << 17, Offs: []uint64{0}, Bufs: [][]byte{make([]byte, 1<<17)}, Finished: func() {}})
	}
	b.Step(1)
	b.locked(func() {
		if d.free != 3*unitsInSlot {
			t.Errorf("of 8 slots, %d are left", d.free/unitsInSlot)
		}
	})
}

// Queues of a page or two, one after another, begin at every place that is not taken.
func TestSoftwareIWARPMakesQueuePairsWhereverTheyAreMapped(t *testing.T) {
	b := newBench(t, "siw0", nil)
	for range 200 {
		q, err := site{endpoint: b.here[0]}.newQueuePair(1, ibv.RemoteRead, b.here[0].device.srq)
		check(t, err)
		defer q.destroy()
	}
}
