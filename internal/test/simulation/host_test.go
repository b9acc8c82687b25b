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
	base int // on the disk

	whole, grant *yonder.Region
	rights       yonder.Access  // of the grant
	stale        *yonder.Region // the previous grant
	atRevocation []byte         // the data when the grant was closed, or nil while it is open
}

func newHost(s *simulation, addr string) *host {
	d := &disk{sim: s, random: s.fork()}
	host := &host{sim: s, addr: addr, disk: d, opened: make(chan *yonder.Node, maxRestarts+1)}
	durable := s.random.IntN(2) == 0 // so that often several areas share the disk
	oddsOfLarge := 25
	if s.transports[0].ID == "streams" { // Only streams have stripes, which large areas exercise.
		oddsOfLarge = 5
	}
	for i := range simClients / 2 {
		size := 200 << 10
		if s.random.IntN(oddsOfLarge) == 0 {
			size = 2500 << 10 // This is large enough for an operation to be split.
		}
		p := &area{name: fmt.Sprint(i), data: randomBytes(s.random, size)}
		if n := s.random.IntN(4); durable && n > 0 {
			p.disk = d
			p.base = len(d.cache)
			d.cache = append(d.cache, p.data...)
			d.starts = append(d.starts, int64(p.base))
		} else if n < 2 {
			p.gpu = &gpu{buffers: &s.buffers, data: p.data}
		}
		host.areas = append(host.areas, p)
	}
	d.kept = bytes.Clone(d.cache)
	for _, p := range host.areas {
		if p.disk != nil {
			p.data = d.cache[p.base:][:len(p.data)]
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

// open starts a node, which has a region for each area and has granted none.
func (s *host) open() {
	s.pool = progress.NewManual()
	s.node = s.sim.open(s.addr, s.sim.key, s.pool)
	s.receiving.Store(s.node)
	s.opened <- s.node
	file := must(s.addRegion(s.disk.mapping(), yonder.Read|yonder.Write|yonder.Atomic))
	for _, p := range s.areas {
		switch {
		case p.disk != nil:
			p.whole = must(file.Grant(int64(p.base), int64(len(p.data)), yonder.Read|yonder.Write|yonder.Atomic))
		case p.gpu != nil:
			p.whole = must(s.addRegion(p.gpu.allocation(), yonder.Read|yonder.Write))
		default:
			p.whole = must(s.node.Register(p.data, yonder.Read|yonder.Write|yonder.Atomic))
		}
	}
}

func (s *host) addRegion(m *memory.Memory, a yonder.Access) (*yonder.Region, error) {
	inner, err := node.Unbox(s.node).AddRegion("addRegion", access.Set(a), node.RegionOptions{}, func() (*memory.Memory, error) { return m, nil })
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

func (p *area) allRights() yonder.Access { return yonder.Access(node.Unbox(p.whole).Access) }

func (p *area) granted() bool { return p.grant != nil && p.atRevocation == nil }

func (p *area) revoke() {
	if p.granted() {
		p.grant.Close()
		p.atRevocation = bytes.Clone(p.data)
	}
}

func (p *area) changedAfterClose() bool {
	return p.atRevocation != nil && !bytes.Equal(p.atRevocation, p.data)
}

// regrant makes and publishes a new grant after revoke. It fails while the node is closed.
func (p *area) regrant(rights yonder.Access) error {
	rights &= p.allRights()
	grant, err := p.whole.Grant(0, p.whole.Size(), rights)
	if err != nil {
		return err
	}
	p.stale = p.grant
	p.grant = grant
	p.rights = rights
	p.atRevocation = nil
	return grant.Publish(p.name)
}
