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

// A site is an address, the memory behind it, and the node that serves them at present.
type site struct {
	sim       *simulation
	addr      string
	disk      *disk
	plots     []*plot
	node      *yonder.Node
	pool      *progress.Manual
	receiving atomic.Pointer[yonder.Node] // until its Receive has failed
	opened    chan *yonder.Node           // each node in turn, for its receiver

	mu    sync.Mutex
	peers [2]*yonder.Peer // connections to the other site, which its clients share
}

// A plot is the memory that one client works on: the heap's, a GPU's, or a part of its site's disk.
type plot struct {
	name  string
	cells []byte
	gpu   *gpu
	disk  *disk
	base  int // on the disk

	whole, grant *yonder.Region
	rights       yonder.Access // of the grant
	stale        *yonder.Region
	atRevocation []byte // the cells when the grant was closed, or nil while it is open
}

func newSite(s *simulation, addr string) *site {
	d := &disk{sim: s, random: s.fork()}
	site := &site{sim: s, addr: addr, disk: d, opened: make(chan *yonder.Node, maxRestarts+1)}
	durable := s.random.IntN(2) == 0 // so that often several plots share the disk
	odds := 25
	if s.transports[0].ID == "streams" { // They have stripes.
		odds = 5
	}
	for i := range simClients / 2 {
		size := 200 << 10
		if s.random.IntN(odds) == 0 {
			size = 2500 << 10 // Enough for an operation to go in pieces.
		}
		p := &plot{name: fmt.Sprint(i), cells: noise(s.random, size)}
		if n := s.random.IntN(4); durable && n > 0 {
			p.disk, p.base = d, len(d.cache)
			d.cache, d.starts = append(d.cache, p.cells...), append(d.starts, int64(p.base))
		} else if n < 2 {
			p.gpu = &gpu{stages: &s.stages, cells: p.cells}
		}
		site.plots = append(site.plots, p)
	}
	d.kept = bytes.Clone(d.cache)
	for _, p := range site.plots {
		if p.disk != nil {
			p.cells = d.cache[p.base:][:len(p.cells)]
		}
	}
	site.open()
	return site
}

var static = sync.OnceValue(func() []byte {
	b := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
})

// noise returns n random bytes, faster than making them.
func noise(random *rand.Rand, n int) []byte {
	return bytes.Clone(static()[random.IntN(len(static())-n):][:n])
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
	s.accounts[node.Unbox(n)] = &accounts{node: n, issued: map[string]yonder.Traffic{}}
	return n
}

// open starts a node, which has a region for each plot and has granted none.
func (s *site) open() {
	s.pool = progress.NewManual()
	s.node = s.sim.open(s.addr, s.sim.key, s.pool)
	s.receiving.Store(s.node)
	s.opened <- s.node
	file := must(s.offer(s.disk.mapping(), yonder.Read|yonder.Write|yonder.Atomic))
	for _, p := range s.plots {
		switch {
		case p.disk != nil:
			p.whole = must(file.Grant(int64(p.base), int64(len(p.cells)), yonder.Read|yonder.Write|yonder.Atomic))
		case p.gpu != nil:
			p.whole = must(s.offer(p.gpu.allocation(), yonder.Read|yonder.Write))
		default:
			p.whole = must(s.node.Register(p.cells, yonder.Read|yonder.Write|yonder.Atomic))
		}
	}
}

func (s *site) offer(m *memory.Memory, a yonder.Access) (*yonder.Region, error) {
	inner, err := node.Unbox(s.node).AddRegion("offer", access.Set(a), node.RegionOptions{}, func() (*memory.Memory, error) { return m, nil })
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

func (p *plot) allRights() yonder.Access { return yonder.Access(node.Unbox(p.whole).Access) }

func (p *plot) granted() bool { return p.grant != nil && p.atRevocation == nil }

func (p *plot) revoke() {
	if p.granted() {
		p.grant.Close()
		p.atRevocation = bytes.Clone(p.cells)
	}
}

func (p *plot) changedAfterClose() bool {
	return p.atRevocation != nil && !bytes.Equal(p.atRevocation, p.cells)
}

// regrant follows revoke. It fails while the node is closed.
func (p *plot) regrant(rights yonder.Access) error {
	rights &= p.allRights()
	grant, err := p.whole.Grant(0, p.whole.Size(), rights)
	if err != nil {
		return err
	}
	p.stale, p.grant, p.rights, p.atRevocation = p.grant, grant, rights, nil
	return grant.Publish(p.name)
}
