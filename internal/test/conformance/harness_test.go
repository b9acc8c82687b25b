package conformance

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

const (
	testKey = "b1946ac92492d2347c6235b4d2611184"
	all     = yonder.Read | yonder.Write | yonder.Atomic
	mib     = 1 << 20
	// hang is when a test gives up on something that should have happened long before.
	hangLimit = 60 * time.Second
)

// timeout is the PeerTimeout of the tests that wait for it.
var timeout = orInLab(time.Second, 4*time.Second)

// A route is a transport and a kind of memory, and the rung that they must come to.
type route struct {
	transport, memory string
	rung              yonder.Rung
	encrypt, balanced bool
	stripes           int
	cable             cable  // for verbs
	provider          string // for fabric, or
	efa               string // a generation, on the stand-in
}

// routes returns every route that this machine is to be tested on.
func routes() []route {
	if inLab {
		return labRoutes()
	}
	return slices.Concat(hostRoutes, fabricRoutes())
}

var halfOfRoutes = flag.Bool("half-of-routes", false, "run each test on every other route, as tools/lab/test --quick does")

// selectRoutes returns those of a test's routes that this run takes. The long suite takes them all.
// The quick run takes one each of direct shm, emulated shm, tcp and encrypted tcp; a test with none of those gets
// one on the EFA stand-in. The choice depends on the test's name, so that the tests together cover every kind of memory.
func selectRoutes(t *testing.T, routes []route) (selected []route) {
	turn := len(t.Name())
	if long.Enabled() {
		for i, r := range routes {
			if !*halfOfRoutes || len(routes) == 1 || (i+turn)%2 == 1 {
				selected = append(selected, r)
			}
		}
		return selected
	}
	takeOne := func(suits func(route) bool) {
		suitable := slices.DeleteFunc(slices.Clone(routes), func(r route) bool { return !suits(r) })
		if len(suitable) > 0 {
			selected = append(selected, suitable[turn%len(suitable)])
		}
	}
	takeOne(func(r route) bool { return r.rung == yonder.Direct })
	takeOne(func(r route) bool { return r.transport == "shm" && r.rung != yonder.Direct })
	takeOne(func(r route) bool { return r.transport == "tcp" && !r.encrypt && !r.balanced })
	takeOne(func(r route) bool { return r.encrypt })
	if selected == nil {
		takeOne(func(r route) bool { return r.efa != "" })
	}
	return selected
}

// onRoutes runs a subtest on each of the routes that this run takes. In the quick run they overlap.
func onRoutes(t *testing.T, routes []route, test func(*testing.T, route)) {
	for _, r := range selectRoutes(t, routes) {
		t.Run(r.String(), func(t *testing.T) {
			parallelIfQuick(t)
			test(t, r)
		})
	}
}

// parallelIfQuick is t.Parallel for the quick run, in which the tests that mostly wait for a timeout run together at the end.
// The long suite runs one test at a time, because the EFA stand-in and the lab's network are global.
func parallelIfQuick(t *testing.T) {
	if !long.Enabled() {
		t.Parallel()
	}
}

var (
	shmAlloc       = route{transport: "shm", memory: "alloc", rung: yonder.Direct}
	shmRegister    = route{transport: "shm", memory: "register", rung: yonder.Emulated}
	shmFile        = route{transport: "shm", memory: "file", rung: yonder.Emulated}
	tcpAlloc       = route{transport: "tcp", memory: "alloc", rung: yonder.Emulated}
	tcpRegister    = route{transport: "tcp", memory: "register", rung: yonder.Emulated}
	tcpFile        = route{transport: "tcp", memory: "file", rung: yonder.Emulated}
	tcpStriped     = route{transport: "tcp", memory: "alloc", rung: yonder.Emulated, stripes: 4}
	tcpFileStriped = route{transport: "tcp", memory: "file", rung: yonder.Emulated, stripes: 3}
	tcpEncrypted   = route{transport: "tcp", memory: "alloc", rung: yonder.Emulated, encrypt: true}
	tcpBalanced    = route{transport: "tcp", memory: "alloc", rung: yonder.Emulated, balanced: true}
)

// hostRoutes are the routes that need no library and no device.
var hostRoutes = []route{
	shmAlloc,
	shmRegister,
	shmFile,
	{transport: "shm", memory: "grant", rung: yonder.Emulated},
	tcpAlloc,
	tcpRegister,
	tcpFile,
	{transport: "tcp", memory: "grant", rung: yonder.Emulated},
	tcpStriped,
	tcpFileStriped,
	{transport: "tcp", memory: "file", rung: yonder.Emulated, encrypt: true},
	{transport: "tcp", memory: "alloc", rung: yonder.Emulated, encrypt: true, stripes: 4},
	tcpBalanced,
}

func (r route) String() string {
	name := r.transport + "-" + r.memory
	if way := cmp.Or(r.provider, r.efa, r.cable.name); way != "" {
		name += "-" + way
	}
	if r.encrypt {
		name += "-encrypted"
	}
	if r.stripes > 0 {
		name += "-striped"
	}
	if r.balanced {
		name += "-balanced"
	}
	return name
}

func (r route) options(peerTimeout time.Duration) Options {
	if inLab && r.provider != "" && peerTimeout == 0 {
		peerTimeout = hangLimit // A trial has half of it, and ofi_rxm takes seconds to connect on an emulated CPU.
	}
	return Options{
		Transports: []string{r.transport}, Encrypt: r.encrypt, PeerTimeout: peerTimeout, Stripes: r.stripes, Devices: r.cable.near,
		Provider: r.provider, EFA: generations[r.efa],
	}
}

// farOptions are those of the other process.
func (r route) farOptions(peerTimeout time.Duration) Options {
	o := r.options(peerTimeout)
	o.Devices = r.cable.far
	return o
}

// matches reports whether a path has the route's rungs.
func (r route) matches(p yonder.Path) bool {
	if r.rung == yonder.Native && r.efa == "p4d" {
		return p.Read == r.rung && p.Write == yonder.Emulated && p.Atomic == yonder.Emulated
	}
	if r.rung == yonder.Native && r.memory != "nic" {
		return p.Rung(yonder.Read|yonder.Write) == r.rung && p.Atomic == yonder.Emulated
	}
	return p.Rung(all) == r.rung || lowMemlock // A small region may be pinned all the same.
}

// dialAddr returns the address to dial for a node: its own, or that of a balancer between it and another.
func (r route) dialAddr(t *testing.T, addr string) string {
	if !r.balanced {
		return addr
	}
	return startProxy(t, "tcp", addr, open(t, Options{Listen: "127.0.0.1:0"}.config()).Addr()).addr()
}

// A pair is a node in this process, and the region "r" of one in another.
type pair struct {
	route
	t      *testing.T
	ctx    context.Context
	owner  *process
	node   *yonder.Node
	peer   *yonder.Peer
	r      *yonder.Remote
	handle yonder.Handle
	file   string
}

// A suite is a test that runs on each route.
type suite struct {
	size        int64
	peerTimeout time.Duration
	only        func(route) bool
	ownerEnv    []string // further variables for the owner's process
}

// needsOwnerCPU is for what a frozen owner holds up. That includes the stand-in for its EFA.
func needsOwnerCPU(r route) bool { return r.rung == yonder.Emulated || r.efa != "" }
func onFile(r route) bool        { return r.memory == "file" }

// onePerPath is for what does not depend on the kind of memory.
func onePerPath(r route) bool {
	return r.memory == "alloc" || r.encrypt || (r.transport == "verbs" || r.transport == "fabric") && !onFile(r)
}

func (s suite) leavesOut(test string, r route) bool {
	switch {
	case r.provider == "udp;ofi_rxd" && strings.Contains(test, "Flood"):
		return true // It loses packets until that takes a quarter of a minute.
	case r.cable.name == "siw" && onFile(r) && (s.only == nil || strings.Contains(test, "Persist")):
		return true // The lab is slow, and the other route on siw has the engine's messages too.
	}
	return s.only != nil && !s.only(r) || r.stripes > 0 && s.size < 2*mib
}

// routes returns the routes that suit the test.
func (s suite) routes(t *testing.T) []route {
	return slices.DeleteFunc(routes(), func(r route) bool { return s.leavesOut(t.Name(), r) })
}

func (s suite) run(t *testing.T, test func(*testing.T, *pair)) {
	onRoutes(t, s.routes(t), func(t *testing.T, r route) { test(t, s.connectWithStripes(t, r)) })
}

// runAlone is run for a test that measures the whole process, and so may overlap with nothing.
func (s suite) runAlone(t *testing.T, test func(*testing.T, *pair)) {
	for _, r := range selectRoutes(t, s.routes(t)) {
		t.Run(r.String(), func(t *testing.T) { test(t, s.connectWithStripes(t, r)) })
	}
}

func (s suite) connectWithStripes(t *testing.T, r route) *pair {
	p := s.connect(t, r)
	if r.stripes > 0 {
		p.openStripes()
	}
	return p
}

func (s suite) connect(t *testing.T, route route) *pair {
	route.needLibrary(t)
	p := &pair{route: route, t: t, ctx: testContext(t), owner: start(t, route.farOptions(s.peerTimeout), s.ownerEnv...)}
	p.node = open(t, route.options(s.peerTimeout).config())
	p.peer = must(p.node.Dial(p.ctx, route.dialAddr(t, p.owner.addr)))(t)
	p.r = p.publish("r", max(s.size, 4096), all)
	if path := p.r.Path(); path.Transport != route.transport || !route.matches(path) || path.Encrypted != (route.encrypt || route.balanced) {
		t.Fatalf("the test is not on its route: %v", path)
	}
	return p
}

// publish has the owner publish a region of the route's kind.
func (p *pair) publish(name string, size int64, a yonder.Access) *yonder.Remote {
	p.t.Helper()
	p.file = filepath.Join(p.t.TempDir(), name)
	p.handle = invoke[yonder.Handle](p.owner, "Publish", RegionSpec{name, p.memory, p.file, size, a})
	return must(p.peer.Lookup(p.ctx, name))(p.t)
}

func (p *pair) queue() *yonder.Queue {
	q := p.node.NewQueue()
	p.t.Cleanup(func() { q.Close() })
	return q
}

func open(t *testing.T, c yonder.Config) *yonder.Node {
	t.Helper()
	skipIfFiltered(t)
	n := must(yonder.Open(c))(t)
	t.Cleanup(func() { n.Close() })
	return n
}

func raceEnabled() bool {
	info, _ := debug.ReadBuildInfo()
	return slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func testContext(t *testing.T) context.Context { return timeoutAfter(t, hangLimit) }

func timeoutAfter(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// afterPeerTimeout ends well after the timeout. Like a node, it does not count the time for which a loaded machine keeps it waiting.
func afterPeerTimeout(t *testing.T) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		for ticks := 0; ticks < 20 && ctx.Err() == nil; ticks++ {
			time.Sleep(timeout / 10)
		}
	}()
	return ctx
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](v T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		ok(t, err)
		return v
	}
}

func errorOf[T any](_ T, err error) error { return err }

// wantError checks that err is of each of the kinds, and that it is uncertain only if that is among them.
func wantError(t *testing.T, err error, kinds ...error) {
	t.Helper()
	for _, kind := range kinds {
		if !errors.Is(err, kind) {
			t.Fatalf("got %v\nwant an error of the kind: %v", err, kind)
		}
	}
	if errors.Is(err, yonder.ErrUncertain) && !slices.Contains(kinds, yonder.ErrUncertain) {
		t.Fatalf("got %v\nwant it certain", err)
	}
}

func wantMessage(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v\nwant an error that says %q", err, part)
		}
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func sameBytes(t *testing.T, what string, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got, want) {
		i := 0
		for i < min(len(got), len(want)) && got[i] == want[i] {
			i++
		}
		t.Fatalf("%s: %d bytes differ from the %d wanted, first at %d", what, len(got), len(want), i)
	}
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for end := time.Now().Add(hangLimit); !happened(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func pattern(seed byte, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(b)
	return b
}

func filled(with byte, n int) []byte { return bytes.Repeat([]byte{with}, n) }

// errorsByOp returns the OpErrors of a wait, by their Op.
func errorsByOp(err error) map[yonder.Op]error {
	errs := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		errs = joined.Unwrap()
	}
	byOp := map[yonder.Op]error{}
	for _, err := range errs {
		if failed, ok := errors.AsType[*yonder.OpError](err); ok {
			byOp[failed.Op] = failed.Err
		}
	}
	return byOp
}

func wantRefusal(t *testing.T, p yonder.Path, id string) yonder.Refusal {
	t.Helper()
	i := slices.IndexFunc(p.Refusals, func(r yonder.Refusal) bool { return r.ID == id })
	if i < 0 || p.Refusals[i].Evidence == "" || p.Refusals[i].Fix == "" || !strings.Contains(p.String(), id) {
		t.Fatalf("the path does not explain %s: %v", id, p)
	}
	return p.Refusals[i]
}
