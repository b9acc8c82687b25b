package soak

import (
	"context"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"log/slog"
	"math/rand/v2"
	"net/rpc"
	"os"
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder"
)

// kinds name a member's regions. Revoked and offered again, only the first has new memory. Only the last outlives its owner.
var kinds = []string{"alloc", "register", "grant", "file"}

// A region begins with its epoch, which changes when its memory does. Words for
// atomics follow, of which each worker has one byte, and then a slot for each worker.
const (
	wordsAt = 64
	words   = 256
	slotsAt = 4096
	rights  = yonder.Read | yonder.Write | yonder.Atomic
)

func slotSize() int   { return *slotKiB << 10 }
func regionSize() int { return slotsAt + (members-1)*hands*slotSize() }

// Setup is what a member is told at its start.
type Setup struct {
	Member, Life     int // Life grows with each start
	Seed             uint64
	Route, Dir, File string
	Addrs            [maxMembers]string
	Devices          []string
}

type None struct{}

// A Member is a node in a process of its own. Its methods are in the form that net/rpc asks for.
type Member struct {
	Setup
	node    *yonder.Node
	granter *yonder.Region
	offers  map[string]*offer
	links   [maxMembers]link
	workers []*worker
	resting atomic.Bool
	working sync.WaitGroup
}

type offer struct {
	region *yonder.Region
	kept   []byte // what the owner can still see after Close
	sum    uint32 // of that
}

func serveOrders() {
	check(rpc.Register(new(Member)))
	rpc.ServeConn(pipes{os.Stdin, os.Stdout})
}

// breach ends the member.
func breach(format string, args ...any) { panic("breach: " + fmt.Sprintf(format, args...)) }

// Open returns what the process held before it had a node.
func (m *Member) Open(s Setup, unopened *Census) error {
	m.Setup, m.offers = s, map[string]*offer{
		"alloc": {}, "register": {kept: make([]byte, regionSize())}, "grant": {}, "file": {kept: mapFile(s.File, regionSize())},
	}
	board := openBoard(s.Dir)
	for id := range workerIDs {
		if id.user == s.Member {
			m.workers = append(m.workers, newWorker(m, id, board.of(id)))
		}
	}
	*unopened = takeCensus()

	c := routes[s.Route]
	c.Listen, c.Devices, c.PeerTimeout, c.Key = s.Addrs[s.Member], s.Devices, *peerTimeout, []byte("9c41e07b5a2d48f3b6107e5dc8a3f294")
	c.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil))
	if s.Seed%2 == 0 || inLab {
		c.Spin = -1
	}
	m.node = must(yonder.Open(c))
	m.granter = must(m.node.Alloc(int64(regionSize()), rights))
	m.offers["grant"].kept = m.granter.Bytes()
	for _, kind := range kinds {
		m.publish(kind)
	}
	for _, w := range m.workers {
		w.equip()
	}
	go m.greet()
	return m.Work(None{}, nil)
}

func (m *Member) publish(kind string) {
	o := m.offers[kind]
	switch kind {
	case "alloc":
		o.region = must(m.node.Alloc(int64(regionSize()), rights, yonder.NICAtomics()))
	case "register":
		o.region = must(m.node.Register(o.kept, rights))
	case "grant":
		o.region = must(m.granter.Grant(0, int64(regionSize()), rights))
	case "file":
		o.region = must(m.node.MapFile(m.File, rights))
	}
	if epoch := o.region.Bytes(); binary.LittleEndian.Uint64(epoch) == 0 {
		binary.LittleEndian.PutUint64(epoch, rand.Uint64()|1)
	}
	check(o.region.Publish(kind))
}

func (m *Member) Revoke(kind string, _ *None) error {
	o := m.offers[kind]
	check(o.region.Close())
	o.sum = crc32.ChecksumIEEE(o.kept)
	return nil
}

// Offer follows Revoke.
func (m *Member) Offer(kind string, _ *None) error {
	if o := m.offers[kind]; o.sum != crc32.ChecksumIEEE(o.kept) {
		breach("a late write: %q has changed since its Close returned", kind)
	}
	m.publish(kind)
	return nil
}

// greet answers a caller once the peers of its earlier lives are gone. Those
// were other nodes, so the contract lets their writes land until then.
func (m *Member) greet() {
	lives := map[*yonder.Peer][2]int{}
	for ctx := context.Background(); ; {
		msg, err := m.node.Receive(ctx)
		if err != nil {
			return
		}
		var user, life int
		must(fmt.Sscan(string(msg.Data), &user, &life))
		var earlier []*yonder.Peer
		for p, l := range lives {
			if p.Err() != nil {
				delete(lives, p)
			} else if l[0] == user && l[1] < life {
				earlier = append(earlier, p)
			}
		}
		lives[msg.From] = [2]int{user, life}
		go func() {
			for _, p := range earlier {
				<-p.Done()
			}
			_ = msg.Reply(ctx, nil)
		}()
	}
}

// A link is a member's connection to another.
type link struct {
	dialling sync.Mutex
	peer     atomic.Pointer[yonder.Peer]
}

func (m *Member) reach(owner int) (*yonder.Peer, error) {
	l, ctx := &m.links[owner], context.Background()
	l.dialling.Lock()
	defer l.dialling.Unlock()
	if p := l.peer.Load(); p != nil && p.Err() == nil {
		return p, nil
	}
	p, err := m.node.Dial(ctx, m.Addrs[owner])
	if err != nil {
		return nil, err
	}
	if _, err := p.Call(ctx, fmt.Append(nil, m.Member, m.Life)); err != nil {
		p.Close()
		return nil, err
	}
	l.peer.Store(p)
	return p, nil
}

// HangUp closes the connections that the member has dialled.
func (m *Member) HangUp(None, *None) error {
	for i := range m.links {
		if p := m.links[i].peer.Load(); p != nil {
			p.Close()
		}
	}
	return nil
}

func (m *Member) Work(None, *None) error {
	m.resting.Store(false)
	for _, w := range m.workers {
		m.working.Go(w.run)
	}
	return nil
}

// Rest has each worker check all of its memory and stop, and then hangs up.
func (m *Member) Rest(None, *None) error {
	m.resting.Store(true)
	m.working.Wait()
	return m.HangUp(None{}, nil)
}

func (m *Member) Count(_ None, c *Census) error {
	*c = takeCensus()
	return nil
}

func (m *Member) Close(None, *None) error { return m.node.Close() }
