package simulation

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// A host is an address, the memory behind it, and the node that serves them at present.
type host struct {
	sim       *simulation
	addr      string
	disk      *disk
	areas     []*area
	node      *yonder.Node
	pool      *progress.Manual
	receiving atomic.Pointer[yonder.Node] // the node whose Receive has not failed yet
	opened    chan *yonder.Node           // each node in turn, for its receiver

	mu    sync.Mutex
	peers [2]*yonder.Peer // connections to the other host, which its clients share
}

// An area is the memory that one client works on: on the heap, on a GPU, or on its host's disk.
type area struct {
	name string
	data []byte
	gpu  *gpu
	disk *disk
	base int // its offset on the disk

	whole, grant *yonder.Region
	rights       yonder.Access  // the grant's rights
	stale        *yonder.Region // the previous grant
	atRevocation []byte         // the data when the grant was closed, or nil while it is open
}

func newHost(s *simulation, addr string) *host {
	d := &disk{sim: s, random: s.fork()}
	host := &host{sim: s, addr: addr, disk: d, opened: make(chan *yonder.Node, maxRestarts+1)}
	usesDisk := s.random.IntN(2) == 0 // Chosen for the whole host, so that several areas often share the disk.
	oddsOfLarge := 25
	if s.transports[0].ID == "streams" { // Only streams have stripes, which large areas exercise.
		oddsOfLarge = 5
	}
	for i := range simClients / 2 {
		size := 200 << 10
		if s.random.IntN(oddsOfLarge) == 0 {
			size = 2500 << 10 // This is large enough for an operation to be split.
		}
		ar := &area{name: fmt.Sprint(i), data: randomBytes(s.random, size)}
		if n := s.random.IntN(4); usesDisk && n > 0 {
			ar.disk = d
			ar.base = len(d.cache)
			d.cache = append(d.cache, ar.data...)
			d.starts = append(d.starts, int64(ar.base))
		} else if n < 2 {
			ar.gpu = &gpu{buffers: &s.buffers, data: ar.data}
		}
		host.areas = append(host.areas, ar)
	}
	d.durable = bytes.Clone(d.cache)
	for _, ar := range host.areas {
		if ar.disk != nil {
			ar.data = d.cache[ar.base:][:len(ar.data)]
		}
	}
	host.open()
	return host
}

var randomPool = sync.OnceValue(func() []byte {
	b := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
})

// randomBytes returns n random bytes, copied from a pool because that is faster than generating them.
func randomBytes(random *rand.Rand, n int) []byte {
	return bytes.Clone(randomPool()[random.IntN(len(randomPool())-n):][:n])
}

// open does what yonder.Open does, in the simulated environment.
func (s *simulation) open(addr string, key []byte, pool *progress.Manual) *yonder.Node {
	config := node.Config{Listen: addr, Key: key, Transports: transport.Names, PeerTimeout: simTimeout, Spin: -1, Stripes: 3}
	env := node.Environment{
		Transports: func(*transport.Node) []transport.Transport { return s.transports },
		Workers:    func(time.Duration) *progress.Pool { return pool.Pool },
		Listen:     s.network.Listen,
		Dial:       s.network.Dial,
		MaxUnread:  256 << 20,
	}
	if s.seed%3 == 0 {
		env.MaxUnread = 1 // A message is refused while another is unread.
	}
	n := &yonder.Node{}
	if err := node.Unbox(n).Open(config, env, func() node.Boxed[node.Peer] { return &yonder.Peer{} }); err != nil {
		panic(err)
	}
	s.expectedStats[node.Unbox(n)] = &expectedStats{node: n, issued: map[string]yonder.Traffic{}}
	return n
}

// open starts the host's next node, with a region for each area and no grants yet.
func (h *host) open() {
	h.pool = progress.NewManual()
	h.node = h.sim.open(h.addr, h.sim.key, h.pool)
	h.receiving.Store(h.node)
	h.opened <- h.node
	file := must(h.addRegion(h.disk.mapping(), yonder.Read|yonder.Write|yonder.Atomic))
	for _, ar := range h.areas {
		switch {
		case ar.disk != nil:
			ar.whole = must(file.Grant(int64(ar.base), int64(len(ar.data)), yonder.Read|yonder.Write|yonder.Atomic))
		case ar.gpu != nil:
			ar.whole = must(h.addRegion(ar.gpu.allocation(), yonder.Read|yonder.Write))
		default:
			ar.whole = must(h.node.Register(ar.data, yonder.Read|yonder.Write|yonder.Atomic))
		}
	}
}

func (h *host) addRegion(m *memory.Memory, a yonder.Access) (*yonder.Region, error) {
	inner, err := node.Unbox(h.node).AddRegion("add a region", access.Set(a), node.RegionOptions{}, func() (*memory.Memory, error) { return m, nil })
	if err != nil {
		return nil, err
	}
	r := &yonder.Region{}
	*node.Unbox(r) = inner
	return r, nil
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (ar *area) allRights() yonder.Access { return yonder.Access(node.Unbox(ar.whole).Access) }

func (ar *area) granted() bool { return ar.grant != nil && ar.atRevocation == nil }

func (ar *area) revoke() {
	if ar.granted() {
		ar.grant.Close()
		ar.atRevocation = bytes.Clone(ar.data)
	}
}

func (ar *area) changedAfterClose() bool {
	return ar.atRevocation != nil && !bytes.Equal(ar.atRevocation, ar.data)
}

// regrant makes and publishes a new grant after revoke. It fails while the node is closed.
func (ar *area) regrant(rights yonder.Access) error {
	rights &= ar.allRights()
	grant, err := ar.whole.Grant(0, ar.whole.Size(), rights)
	if err != nil {
		return err
	}
	ar.stale = ar.grant
	ar.grant = grant
	ar.rights = rights
	ar.atRevocation = nil
	return grant.Publish(ar.name)
}
