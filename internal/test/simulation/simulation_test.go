package simulation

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

	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/internal/test/long"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/transport/tcp"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed to simulate")
	seeds     = flag.Uint64("seeds", long.Choose[uint64](12, 150), "how many seeds to simulate")
	simTime   = flag.Duration("for", 0, "simulate seed after seed for this long instead")
)

// TestSimulation runs two whole nodes, each with clients that work on the other's
// memory, in simulated time. The seed decides everything that happens: what the
// clients do, which bytes arrive next, which task runs, and what goes wrong.
func TestSimulation(t *testing.T) {
	seen, end := tally{}, time.Now().Add(*simTime)
	seed := *firstSeed
	for ; seed-*firstSeed < *seeds && *simTime == 0 || time.Now().Before(end); seed++ {
		if seed%500 == 0 {
			t.Log("at seed", seed) // A crash in one of the nodes' goroutines cannot name its seed.
		}
		simulate(t, seed, seen)
	}
	t.Logf("%d seeds", seed-*firstSeed)
	for _, outcome := range outcomes {
		t.Logf("%9d %s", seen[outcome], outcome)
		if seen[outcome] == 0 && seed-*firstSeed >= 150 {
			t.Errorf("there was no %q, so the simulation has gone soft", outcome)
		}
	}
}

// outcomes are those that any 150 seeds must reach.
var outcomes = []string{
	"ok", "cancelled", "lost", "revoked", "skipped", "uncertain and applied", "uncertain and not applied", "striped ok", "striped cancelled",
	"add ok", "and ok", "or ok", "xor ok", "store ok", "load ok", "swap ok", "compare-and-swap ok",
	"fetch-add ok", "fetch-and ok", "fetch-or ok", "fetch-xor ok", "send ok", "call ok", "call cancelled",
	"persist ok", "blocking persist ok", "persist cancelled", "persist skipped", "persist lost", "persist failed by the disk",
	"flush shared by two clients", "flush slower than the timeout",
	"local region ok", "local region closed", "local GPU ok", "local GPU closed", "local GPU cancelled", "local GPU failed by a GPU",
	"owner's GPU ok", "owner's GPU revoked", "owner's GPU cancelled", "owner's GPU failed by a GPU",
	"out of bounds", "misaligned", "denied", "not durable", "unchecked out of bounds", "unchecked denied",
	"attached by handle", "handle of a closed region", "handle from an earlier run", "ended by a restart", "after a restart ok",
	"moving to streams ok", "moving to the tunnel ok", "native ok", "native cancelled", "native revoked",
	"shutdown ok", "shutdown cut short", "message received after a shutdown", "under way at a restart ok",
	"dial in a rotation", "old key refused", "served as issued",
}

func TestSimulationReplaysFromItsSeed(t *testing.T) {
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector shuffles the scheduler")
	}
	traces := map[uint64]bool{}
	count := long.Choose(3, 12)
	for seed := range uint64(count) {
		// The runtime preempts a goroutine that the host has kept waiting for 10 ms, which can spoil a run.
		var runs []uint64
		for run := simulate(t, seed, tally{}); !slices.Contains(runs, run); run = simulate(t, seed, tally{}) {
			if runs = append(runs, run); len(runs) == 8 {
				t.Fatalf("eight runs of seed %d took eight courses", seed)
			}
		}
		traces[runs[0]] = true
	}
	if len(traces) != count {
		t.Error("different seeds took the same course")
	}
}

func replay(seed uint64) string {
	return fmt.Sprintf("to replay it: go test -run 'TestSimulation$' ./internal/test/simulation -seed %d -seeds 1", seed)
}

// A tally counts outcomes.
type tally map[string]int

const (
	simClients = 6
	operator   = simClients + 2 // pauses after the clients and the two receivers
	simTimeout = 200 * time.Millisecond
	maxSteps   = 3_000_000
)

type simulation struct {
	t          *testing.T
	seed       uint64
	random     *rand.Rand
	network    *network
	transports []transport.Transport
	stages     stages
	sites      []*site
	clients    []*client
	paused     [operator + 1]atomic.Pointer[chan struct{}] // goroutines that wait to be chosen

	faulty    bool // the network may lose peers
	calm      bool // no more faults are made
	operating atomic.Bool
	whim      *rand.Rand // the operator's
	epoch     int        // odd during a restart
	restarts  [maxRestarts]restart
	key       []byte

	mu       sync.Mutex
	trace    hash.Hash64
	seen     tally
	accounts map[*node.Node]*accounts
	running  int      // clients
	found    []string // breaches of the contract
}

// simulate runs one seed, and returns a digest of its course.
func simulate(t *testing.T, seed uint64, seen tally) (trace uint64) {
	defer func() {
		if t.Failed() {
			t.Log(replay(seed))
		}
	}()
	// One processor, and no collector to interrupt it.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	runtime.GC()
	runtime.GC() // The second empties the pools, whose queues belong to the last bubble.
	cryptotest.SetGlobalRandom(t, seed)
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), faulty: seed%4 != 0, trace: fnv.New64a(), seen: seen, accounts: map[*node.Node]*accounts{}}
		s.network, s.key = newNetwork(s.random), noise(s.random, 32)
		streams, datagrams, adapter := s.network.Streams(), s.network.Datagrams(), s.network.Adapter()
		s.transports = [][]transport.Transport{
			{streams, tcp.Tunnel}, {streams, tcp.Tunnel}, {tcp.Tunnel}, {datagrams},
			{datagrams, streams, tcp.Tunnel}, {datagrams, tcp.Tunnel}, {adapter, streams, tcp.Tunnel},
		}[seed%7]
		s.run()
		trace = s.trace.Sum64()
	})
	runtime.GC()
	runtime.GC()
	return trace
}

func (s *simulation) run() {
	for i := range 2 {
		site := newSite(s, fmt.Sprint("node", i, ":1"))
		defer func() {
			site.node.Close()
			close(site.opened)
		}()
		s.sites = append(s.sites, site)
		go s.receive(simClients+i, site, s.fork())
	}
	s.running = simClients
	for i := range simClients {
		c := newClient(s, i, s.sites[i%2], s.sites[1-i%2])
		s.clients = append(s.clients, c)
		go c.work()
	}
	for steps, began := 0, time.Now(); s.step() || s.active(); steps++ {
		if steps > maxSteps || time.Since(began) > time.Minute {
			s.fail("something hangs")
			debug.SetTraceback("all")
		}
		if s.t.Failed() {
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
	s.checkShutdowns()
	s.checkStats()
}

func (s *simulation) active() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running > 0 || s.operating.Load()
}

// fork returns a source for another goroutine.
func (s *simulation) fork() *rand.Rand { return rand.New(rand.NewPCG(s.random.Uint64(), 0)) }

func upTo(random *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(d)))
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
	if !s.calm && s.random.IntN(200) == 0 {
		s.fault()
		return true
	}
	var choices []func()
	for i := range s.network.Movable() {
		choices = append(choices, func() { s.record("move", i, s.network.Move(i)) })
	}
	for _, site := range s.sites {
		for i := range site.pool.Runnable() {
			choices = append(choices, func() { site.pool.Turn(i) })
		}
	}
	for _, stage := range s.stages.busy() {
		choices = append(choices, func() { s.stages.locked(func() { stage.perform(1) }) })
	}
	for id := range s.paused {
		if s.paused[id].Load() != nil {
			choices = append(choices, func() { close(*s.paused[id].Swap(nil)) })
		}
	}
	if len(choices) == 0 {
		time.Sleep(upTo(s.random, 2*time.Millisecond))
		return false
	}
	choice := s.random.IntN(len(choices))
	s.record("choose", choice, len(choices))
	choices[choice]()
	return true
}

// fault makes one thing go wrong.
func (s *simulation) fault() {
	c := s.clients[s.random.IntN(len(s.clients))]
	switch n := s.random.IntN(100); {
	case n < 10:
		c.plot.revoke()
	case n < 35:
		c.closeLocal()
	case n < 40:
		s.stages.locked(func() { s.stages.ailing = true })
	case n < 41:
		s.operate(s.rotate)
	case n < 44 && s.epoch < 2*maxRestarts:
		s.operate(func() { s.restart(c.there) })
	case n < 52 && (s.faulty || len(s.transports) > 1):
		s.network.Fail(simTimeout / 50)
	case n < 85 || !s.faulty:
		s.network.Stall(upTo(s.random, simTimeout/20))
	case n < 93:
		s.network.Stall(upTo(s.random, 2*simTimeout))
	default:
		s.network.Break(simTimeout / 2)
	}
}
