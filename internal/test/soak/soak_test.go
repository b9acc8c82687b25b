package soak

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

// inLab is set in the guest of tools/lab/vm, whose CPU is emulated.
var inLab = os.Getenv("YONDER_LAB") != ""

var (
	seed        = flag.Uint64("seed", 1, "decides the operations and the faults, though not how they interleave")
	operations  = flag.Int64("operations", 2000, "that must succeed on each route")
	faults      = flag.Int64("faults", 8, "that each route must survive")
	chosen      = flag.String("routes", "tcp,shm,fabric-rxm", "some of "+strings.Join(slices.Sorted(maps.Keys(routes)), ","))
	only        = flag.String("only", "", "the one kind of fault to have, such as kill or loss")
	groups      = flag.Int("groups", 1, "of processes, that share a route's operations and faults")
	slotKiB     = flag.Int("slot", 256, "KiB that each worker has of a region; stripes need 2,048")
	pause       = flag.Duration("pause", 30*time.Millisecond, "the longest between a worker's steps")
	peerTimeout = flag.Duration("peer-timeout", 400*time.Millisecond, "of every node")
	hang        = flag.Duration("hang", time.Minute, "how long anything may take")
)

// routes have a member's Config. Those of verbs need the lab.
var routes = map[string]yonder.Config{
	"tcp":           {Transports: []string{"tcp"}, Stripes: 1},
	"tcp-striped":   {Transports: []string{"tcp"}, Stripes: 3},
	"tcp-encrypted": {Transports: []string{"tcp"}, Encrypt: true},
	"shm":           {Transports: []string{"shm"}},
	"fabric-tcp":    {Transports: []string{"fabric"}, Provider: "tcp"},
	"fabric-rxm":    {Transports: []string{"fabric"}, Provider: "tcp;ofi_rxm"},
	"verbs-rxe":     {Transports: []string{"verbs"}, Devices: []string{"rxe0", "rxe1", "rxe2", "rxe3"}},
	"verbs-siw":     {Transports: []string{"verbs"}, Devices: []string{"siw0"}},
}

const roleVariable = "SOAK_ROLE"

func TestMain(m *testing.M) {
	flag.Parse()
	if os.Getenv(roleVariable) == "member" {
		serveOrders()
		return
	}
	m.Run()
}

func TestSoak(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits for many timeouts")
	}
	if *only != "" && !slices.ContainsFunc(allFaults, func(f fault) bool { return f.name == *only }) {
		t.Fatalf("there is no fault %q", *only)
	}
	if os.Getenv(roleVariable) == "" && !inLab {
		isolate(t)
		return
	}
	for route := range strings.SplitSeq(*chosen, ",") {
		t.Run(route, func(t *testing.T) {
			config, known := routes[route]
			if !known || inLab != (config.Devices != nil) {
				t.Fatal("there is no such route here; those of verbs run in tools/lab/soak, and the others outside it")
			}
			if config.Provider != "" {
				if _, err := ofi.Load(); err != nil {
					unavailable(t, "libfabric", err)
				}
			}
			if !inLab { // Its routes share their wires.
				t.Parallel()
			}
			soak(t, route)
		})
	}
}

// isolate runs the test again in namespaces of its own, where all that it starts ends with it.
func isolate(t *testing.T) {
	run := func(script string, args ...string) *exec.Cmd {
		return exec.CommandContext(t.Context(), "unshare", append([]string{"--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc",
			"sh", "-ec", "mount -t tmpfs none /run; " + script, "sh"}, args...)...)
	}
	if out, err := run("tc qdisc add dev lo clsact; tc " + dropRule("lo", 1, 0)).CombinedOutput(); err != nil {
		unavailable(t, "namespaces with filters", fmt.Errorf("%w: %s", err, out))
	}
	cmd := run(`exec "$@"`, slices.Concat([]string{os.Args[0], "-test.run=^TestSoak$", "-test.v", "-test.parallel=8"}, ownFlags())...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), roleVariable+"=conductor"), t.Output(), t.Output()
	if err := cmd.Run(); err != nil {
		t.Fatalf("%v; the flags were %s", err, ownFlags())
	}
}

// ownFlags are for the processes that this one starts.
func ownFlags() (args []string) {
	flag.Visit(func(f *flag.Flag) {
		if !strings.HasPrefix(f.Name, "test.") {
			args = append(args, fmt.Sprintf("-%s=%v", f.Name, f.Value))
		}
	})
	return args
}

// unavailable skips a test that the machine does not allow, except in CI.
func unavailable(t *testing.T, what string, err error) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI must have %s: %v", what, err)
	}
	t.Skipf("this machine does not have %s: %v", what, err)
}

func soak(t *testing.T, route string) {
	var running sync.WaitGroup
	all, began := make([]*group, *groups), time.Now()
	for i := range all {
		all[i] = &group{route: route, name: fmt.Sprint(route, i), rand: rand.New(rand.NewPCG(*seed, uint64(i))), faults: map[string]int64{}}
		running.Go(func() { t.Run(fmt.Sprint(i), all[i].run) })
	}
	running.Wait()
	var sum tally
	kinds, total := map[string]int64{}, int64(0)
	for _, g := range all {
		sum.add(g.tally)
		for kind, n := range g.faults {
			kinds[kind] += n
			total += n
		}
	}
	t.Logf("in %v, %d operations succeeded and moved %d MiB, %d failed, and %d of those were uncertain; %d faults: %v",
		time.Since(began).Round(time.Second), sum.succeeded, sum.bytes>>20, sum.failed, sum.uncertain, total, kinds)
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
