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
	theKey     = "3e9b5d17c2a8406f9d71b4e0"
	regionSize = 4096
	// timeout is the node's PeerTimeout, and hang is when a test gives up on something that should have happened long before.
	timeout = time.Second
	hang    = 40 * time.Second
)

// A scene is a node, and a healthy peer that works on it over each path.
type scene struct {
	t        *testing.T
	node     *yonder.Node
	keys     key.Ring
	patience time.Duration // of the rogues
	ids      []uint64      // of the regions that they know, and of none
	memory   []byte        // of which they may write the second quarter, and read the third
	healthy  []*healthy

	mu     sync.Mutex
	rogues []*rogue
}

func (s *scene) sure(err error) bool {
	if err != nil {
		s.t.Helper()
		s.t.Error(err)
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

// logged holds what a node logs to what a terminal can show.
type logged struct {
	slog.Handler
	t *testing.T
}

func (logged) Enabled(context.Context, slog.Level) bool { return true }
func (l logged) WithAttrs([]slog.Attr) slog.Handler     { return l }

func (l logged) Handle(_ context.Context, r slog.Record) error {
	for a := range r.Attrs {
		malformed.Printable(l.t, a.Value.String())
	}
	return nil
}

func newScene(t *testing.T) *scene {
	open := func(c yonder.Config) *yonder.Node {
		c.Key, c.Devices, c.Stripes = []byte(theKey), []string{"absent"}, 2
		n := must(yonder.Open(c))
		t.Cleanup(func() { n.Close() })
		return n
	}
	s := &scene{t: t, keys: must(key.Find([]byte(theKey))), patience: hang, memory: make([]byte, 4*regionSize)}
	s.node = open(yonder.Config{Listen: "127.0.0.1:0", Transports: []string{"shm", "verbs", "tcp"}, Plaintext: true, PeerTimeout: timeout, Logger: slog.New(logged{slog.DiscardHandler, t})})
	const all = yonder.Read | yonder.Write | yonder.Atomic
	whole, shared := must(s.node.Register(s.memory, all)), must(s.node.Alloc(regionSize, all))
	s.sure(shared.Publish("shared"))
	for _, h := range []yonder.Handle{must(whole.Grant(regionSize, regionSize, all)).Handle(), must(whole.Grant(2*regionSize, regionSize, yonder.Read)).Handle(), shared.Handle(), {}} {
		s.ids = append(s.ids, parse(h).Region)
	}
	go func() {
		for m, err := s.node.Receive(t.Context()); err == nil; m, err = s.node.Receive(t.Context()) {
			if m.IsCall() {
				go m.Reply(t.Context(), m.Data)
			}
		}
	}()
	for _, c := range []yonder.Config{{Transports: []string{"shm"}}, {Transports: []string{"tcp"}}, {Transports: []string{"tcp"}, Encrypt: true}} {
		n := open(c)
		h := &healthy{id: parse(must(n.Alloc(1, 0)).Handle()).Node, peer: must(n.Dial(t.Context(), s.node.Addr()))}
		h.remote = must(h.peer.Attach(t.Context(), must(s.node.Register(make([]byte, 1<<16), all)).Handle()))
		s.healthy = append(s.healthy, h)
	}
	// A region gets its stamp at its first lookup over shared memory, and keeps it.
	must(s.healthy[0].peer.Lookup(t.Context(), "shared"))
	s.work()
	t.Cleanup(s.dismiss)
	return s
}

type healthy struct {
	id     wire.NodeID
	peer   *yonder.Peer
	remote *yonder.Remote
	rounds uint64
}

// work has each healthy peer use both lanes and make a call.
func (s *scene) work() {
	ctx, cancel := context.WithTimeout(s.t.Context(), hang)
	defer cancel()
	for _, h := range s.healthy {
		data, back := bytes.Repeat([]byte{byte(h.rounds)}, 40000), make([]byte, 40000)
		old, addErr := h.remote.FetchAdd(ctx, 0, 1)
		reply, callErr := h.peer.Call(ctx, data[:9])
		err := errors.Join(addErr, callErr, h.remote.Write(ctx, data, 8), h.remote.Read(ctx, back, 8))
		h.rounds++
		if err != nil || old != h.rounds-1 || !bytes.Equal(back, data) || !bytes.Equal(reply, data[:9]) {
			s.t.Errorf("a healthy peer fails in round %d, over %v: %v", h.rounds, h.remote.Path().Transport, err)
		}
	}
}

// during has the healthy peers work for as long as f runs.
func (s *scene) during(f func()) {
	var over atomic.Bool
	var working sync.WaitGroup
	working.Go(func() {
		for ; !over.Load() && !s.t.Failed(); time.Sleep(2 * time.Millisecond) {
			s.work()
		}
	})
	defer working.Wait()
	defer over.Store(true)
	f()
}

func (s *scene) dismiss() {
	for _, r := range s.rogues {
		r.close()
	}
	s.rogues = nil
}

func (s *scene) eventually(what string, happened func() bool) {
	s.t.Helper()
	for end := time.Now().Add(hang); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			s.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// asleep reports whether the process has gone a while with little use of a processor.
func asleep() bool {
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

// A level is what the process holds.
type level struct{ goroutines, descriptors, mappings, heap int }

func levelNow() level {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	shared := bytes.Count(must(os.ReadFile("/proc/self/maps")), []byte("memfd:"))
	return level{runtime.NumGoroutine(), len(must(os.ReadDir("/proc/self/fd"))), shared, int(m.HeapAlloc)}
}

// within allows for what a node makes on first use and then keeps: a worker for each processor, a sentry, and their buffers.
func (l level) within(before level) bool {
	return l.goroutines <= before.goroutines+runtime.GOMAXPROCS(0) && l.descriptors <= before.descriptors+2 &&
		l.mappings <= before.mappings && l.heap <= before.heap+4<<20
}
