package malformed_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/control/key"
	"github.com/yonder-rdma/yonder/internal/test/malformed"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	testKey    = "3e9b5d17c2a8406f9d71b4e0"
	regionSize = 4096
	// timeout is the node's PeerTimeout, and hangLimit is when a test gives up on something that should have happened long before.
	timeout   = time.Second
	hangLimit = 40 * time.Second
)

// A fixture is a node, and a healthy peer that works on it over each path.
type fixture struct {
	t            *testing.T
	node         *yonder.Node
	keys         key.Ring
	replyTimeout time.Duration // how long a bad peer waits for the node
	ids          []uint64      // the regions that bad peers know, and one id of no region
	memory       []byte        // bad peers may write the second quarter, and read the third
	healthy      []*healthy

	mu       sync.Mutex
	badPeers []*badPeer
}

func (f *fixture) check(err error) bool {
	if err != nil {
		f.t.Helper()
		f.t.Error(err)
	}
	return err == nil
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func parse(h yonder.Handle) wire.Handle { return must(wire.ParseHandle(must(h.MarshalBinary()))) }

// printableHandler fails the test if the node logs anything that a terminal would act on.
type printableHandler struct {
	slog.Handler
	t *testing.T
}

func (printableHandler) Enabled(context.Context, slog.Level) bool { return true }
func (l printableHandler) WithAttrs([]slog.Attr) slog.Handler     { return l }

func (l printableHandler) Handle(_ context.Context, r slog.Record) error {
	for a := range r.Attrs {
		malformed.Printable(l.t, a.Value.String())
	}
	return nil
}

func newFixture(t *testing.T) *fixture {
	open := func(c yonder.Config) *yonder.Node {
		c.Key = []byte(testKey)
		c.Devices = []string{"absent"}
		c.Stripes = 2
		n := must(yonder.Open(c))
		t.Cleanup(func() { n.Close() })
		return n
	}
	f := &fixture{t: t, keys: must(key.Find([]byte(testKey))), replyTimeout: hangLimit, memory: make([]byte, 4*regionSize)}
	f.node = open(yonder.Config{Listen: "127.0.0.1:0", Transports: []string{"shm", "verbs", "tcp"}, Plaintext: true, PeerTimeout: timeout, Logger: slog.New(printableHandler{slog.DiscardHandler, t})})
	const all = yonder.Read | yonder.Write | yonder.Atomic
	whole := must(f.node.Register(f.memory, all))
	shared := must(f.node.Alloc(regionSize, all))
	f.check(shared.Publish("shared"))
	for _, h := range []yonder.Handle{must(whole.Grant(regionSize, regionSize, all)).Handle(), must(whole.Grant(2*regionSize, regionSize, yonder.Read)).Handle(), shared.Handle(), {}} {
		f.ids = append(f.ids, parse(h).Region)
	}
	go func() {
		for m, err := f.node.Receive(t.Context()); err == nil; m, err = f.node.Receive(t.Context()) {
			if m.IsCall() {
				go m.Reply(t.Context(), m.Data)
			}
		}
	}()
	for _, c := range []yonder.Config{{Transports: []string{"shm"}}, {Transports: []string{"tcp"}}, {Transports: []string{"tcp"}, Encrypt: true}} {
		n := open(c)
		h := &healthy{id: parse(must(n.Alloc(1, 0)).Handle()).Node, peer: must(n.Dial(t.Context(), f.node.Addr()))}
		h.remote = must(h.peer.Attach(t.Context(), must(f.node.Register(make([]byte, 1<<16), all)).Handle()))
		f.healthy = append(f.healthy, h)
	}
	// A region gets its stamp at its first lookup over shared memory, and keeps it.
	must(f.healthy[0].peer.Lookup(t.Context(), "shared"))
	f.healthyRound()
	t.Cleanup(f.closeBadPeers)
	return f
}

type healthy struct {
	id     wire.NodeID
	peer   *yonder.Peer
	remote *yonder.Remote
	rounds uint64
}

// healthyRound has each healthy peer use both lanes and make a call.
func (f *fixture) healthyRound() {
	ctx, cancel := context.WithTimeout(f.t.Context(), hangLimit)
	defer cancel()
	for _, h := range f.healthy {
		data, back := bytes.Repeat([]byte{byte(h.rounds)}, 40000), make([]byte, 40000)
		old, addErr := h.remote.FetchAdd(ctx, 0, 1)
		reply, callErr := h.peer.Call(ctx, data[:9])
		err := errors.Join(addErr, callErr, h.remote.Write(ctx, data, 8), h.remote.Read(ctx, back, 8))
		h.rounds++
		if err != nil || old != h.rounds-1 || !bytes.Equal(back, data) || !bytes.Equal(reply, data[:9]) {
			f.t.Errorf("a healthy peer fails in round %d, over %v: %v", h.rounds, h.remote.Path().Transport, err)
		}
	}
}

// withHealthyTraffic has the healthy peers work for as long as action runs.
func (f *fixture) withHealthyTraffic(action func()) {
	var over atomic.Bool
	var working sync.WaitGroup
	working.Go(func() {
		for ; !over.Load() && !f.t.Failed(); time.Sleep(2 * time.Millisecond) {
			f.healthyRound()
		}
	})
	defer working.Wait()
	defer over.Store(true)
	action()
}

func (f *fixture) closeBadPeers() {
	for _, r := range f.badPeers {
		r.close()
	}
	f.badPeers = nil
}

func (f *fixture) eventually(what string, happened func() bool) {
	f.t.Helper()
	for end := time.Now().Add(hangLimit); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			f.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// isIdle reports whether the process has gone a while with little use of a processor.
func isIdle() bool {
	const span = 200 * time.Millisecond
	used := func() time.Duration {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	before := used()
	time.Sleep(span)
	return used()-before < span/4
}

// resources counts what the process holds.
type resources struct{ goroutines, descriptors, mappings, heap int }

func measureResources() resources {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	shared := bytes.Count(must(os.ReadFile("/proc/self/maps")), []byte("memfd:"))
	return resources{runtime.NumGoroutine(), len(must(os.ReadDir("/proc/self/fd"))), shared, int(m.HeapAlloc)}
}

// within allows for what a node makes on first use and then keeps: a worker for each processor, a progress thread, and their buffers.
func (r resources) within(before resources) bool {
	return r.goroutines <= before.goroutines+runtime.GOMAXPROCS(0) && r.descriptors <= before.descriptors+2 &&
		r.mappings <= before.mappings && r.heap <= before.heap+4<<20
}
