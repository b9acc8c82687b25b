package yonder

import (
	"flag"
	"fmt"
	"hash"
	"hash/fnv"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/cryptotest"
	"testing/synctest"
	"time"

	"github.com/yonder-rdma/yonder/internal/progress"
	"github.com/yonder-rdma/yonder/internal/simnet"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/transport/tcp"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed to simulate")
	seeds     = flag.Uint64("seeds", 150, "how many seeds to simulate")
	simTime   = flag.Duration("for", 0, "simulate seed after seed for this long instead")
)

// TestSimulation runs two whole nodes, each with clients that work on the other's
// memory, in simulated time. The seed decides everything that happens: what the
// clients do, which bytes arrive next, which task runs, and what goes wrong.
func TestSimulation(t *testing.T) {
	seen, end := tally{}, time.Now().Add(*simTime)
	if testing.Short() {
		*seeds = min(*seeds, 12)
	}
	seed := *firstSeed
	for ; seed-*firstSeed < *seeds && *simTime == 0 || time.Now().Before(end); seed++ {
		if simulate(t, seed, seen); t.Failed() {
			t.Fatal(replay(seed))
		}
	}
	t.Logf("%d seeds: %v", seed-*firstSeed, seen)
	for _, outcome := range []string{"ok", "cancelled", "lost", "revoked", "skipped", "uncertain and applied", "uncertain and not applied", "striped and ok", "striped and cancelled"} {
		if seen[outcome] == 0 && seed-*firstSeed >= 150 {
			t.Errorf("no operation was %s, so the simulation has gone soft", outcome)
		}
	}
}

func TestSimulationReplaysFromItsSeed(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector shuffles the scheduler")
	}
	traces := map[uint64]bool{}
	for seed := range uint64(12) {
		// The runtime preempts a goroutine that the host has kept waiting for 10 ms, which can spoil one run.
		runs := []uint64{simulate(t, seed, tally{}), simulate(t, seed, tally{})}
		if runs[0] != runs[1] && !slices.Contains(runs, simulate(t, seed, tally{})) {
			t.Errorf("three runs of seed %d took three courses", seed)
		}
		traces[runs[0]] = true
	}
	if len(traces) != 12 {
		t.Error("different seeds took the same course")
	}
}

func replay(seed uint64) string {
	return fmt.Sprintf("to replay it: go test -run 'TestSimulation$' . -seed %d -seeds 1", seed)
}

// A tally counts outcomes.
type tally map[string]int

const (
	simClients = 6
	simTimeout = 200 * time.Millisecond
	maxSteps   = 3_000_000
)

type simulation struct {
	t       *testing.T
	seed    uint64
	random  *rand.Rand
	network *simnet.Network
	pools   []*progress.Manual
	faulty  bool // peers may be lost
	calm    bool // no more faults are made
	clients []*client
	paused  [simClients + 2]atomic.Pointer[chan struct{}] // clients and receivers that wait to be chosen

	mu      sync.Mutex
	trace   hash.Hash64
	seen    tally
	running int      // clients
	found   []string // breaches of the contract
}

// simulate runs one seed, and returns a digest of its course.
func simulate(t *testing.T, seed uint64, seen tally) (trace uint64) {
	// One processor, and no collector to interrupt it.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	runtime.GC()
	runtime.GC() // The second empties the pools, whose queues belong to the last bubble.
	cryptotest.SetGlobalRandom(t, seed)
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), faulty: seed%4 != 0, trace: fnv.New64a(), seen: seen}
		s.network = simnet.New(s.random)
		s.run([][]transport.Transport{{s.network.Streams(), tcp.Tunnel}, {s.network.Datagrams()}, {tcp.Tunnel}}[seed%3])
		trace = s.trace.Sum64()
	})
	runtime.GC()
	runtime.GC()
	return trace
}

func (s *simulation) run(transports []transport.Transport) {
	var sites [2]*site
	for i := range sites {
		pool := progress.NewManual()
		config := Config{Listen: fmt.Sprint("node", i, ":1"), Key: []byte("0123456789abcdef"), Transports: transportNames, PeerTimeout: simTimeout, Spin: -1, Stripes: 3}
		node, err := open(config, world{func(*transport.Node) []transport.Transport { return transports }, func(time.Duration) *progress.Pool { return pool.Pool }, s.network.Listen, s.network.Dial})
		if err != nil {
			s.t.Fatal(err)
		}
		defer node.Close()
		sites[i], s.pools = &site{node: node}, append(s.pools, pool)
	}
	for i := range simClients {
		s.clients = append(s.clients, newClient(s, i, sites[i%2], sites[1-i%2]))
	}
	s.running = len(s.clients)
	for _, c := range s.clients {
		go c.work()
	}
	for i, site := range sites {
		go s.receive(len(s.clients)+i, site.node)
	}
	for steps := 0; s.step() || s.active(); steps++ {
		if steps > maxSteps || s.t.Failed() {
			// Returning would end in a report of the blocked goroutines, and of nothing else.
			panic(fmt.Sprintf("stopped after %d steps: %q\n%s", steps, s.found, replay(s.seed)))
		}
	}
	// Whatever is still held up in the network gets its chance to do harm.
	s.calm = true
	for end := time.Now().Add(3 * simTimeout); s.step() || time.Now().Before(end); {
	}
	for _, c := range s.clients {
		c.finish()
	}
}

func (s *simulation) active() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running > 0
}

func (s *simulation) record(what string, a, b int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprint(s.trace, what, a, b)
}

func (s *simulation) count(outcome string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen[outcome]++
}

func (s *simulation) fail(breach string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found = append(s.found, breach)
	s.t.Error(breach)
}

// pause returns when the simulation chooses this goroutine.
func (s *simulation) pause(id int) {
	chosen := make(chan struct{})
	s.paused[id].Store(&chosen)
	<-chosen
}

// step makes one thing happen, and reports false if that could only be the passing of time.
func (s *simulation) step() bool {
	time.Sleep(time.Duration(1 + s.random.IntN(4000)))
	synctest.Wait()
	if !s.calm && s.random.IntN(300) == 0 {
		s.fault()
		return true
	}
	var choices []func()
	for i := range s.network.Movable() {
		choices = append(choices, func() { s.record("move", i, s.network.Move(i)) })
	}
	for _, pool := range s.pools {
		for i := range pool.Runnable() {
			choices = append(choices, func() { pool.Turn(i) })
		}
	}
	for id := range len(s.clients) + len(s.pools) {
		if s.paused[id].Load() != nil {
			choices = append(choices, func() { close(*s.paused[id].Swap(nil)) })
		}
	}
	if len(choices) == 0 {
		time.Sleep(time.Duration(s.random.Int64N(int64(2 * time.Millisecond))))
		return false
	}
	choice := s.random.IntN(len(choices))
	s.record("choose", choice, len(choices))
	choices[choice]()
	return true
}

func (s *simulation) fault() {
	switch n := s.random.IntN(20); {
	case n < 3:
		s.clients[s.random.IntN(len(s.clients))].revoke()
	case n < 16 || !s.faulty:
		s.network.Stall(time.Duration(s.random.Int64N(int64(simTimeout / 20))))
	case n < 18:
		s.network.Stall(time.Duration(s.random.Int64N(int64(2 * simTimeout))))
	default:
		s.network.Break(simTimeout / 2)
	}
}
