package fabric

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A hub is one provider in use by one node.
type hub struct {
	*choice
	node     *node
	offer    wire.FabricPort
	software bool           // the kernel emulates its device
	hazard   *diag.Finding  // to the contract, or nil
	lost     []diag.Finding // why devices are not among the rails
	running  sync.WaitGroup // what uses a domain without the lock

	mu      sync.Mutex
	wanted  atomic.Int32 // by goroutines that are blocked on mu
	changed sync.Cond    // a registration has ended, or a step of mending
	closed  bool
	rails   []*rail
	port    port
	peers   map[uint64]*peer // by token
	pins    map[*region.Region][]*pin
	pipes   int
	poller
}

// A rail is one device.
type rail struct {
	ofi.Domain
	info  ofi.Info
	scope *scope // nil if each endpoint has its own
}

// lock keeps those that poll away until it has had its turn. A mutex would let them win for a millisecond.
func (h *hub) lock() {
	if !h.mu.TryLock() {
		h.wanted.Add(1)
		h.mu.Lock()
		h.wanted.Add(-1)
	}
}

func (h *hub) unlock() { h.mu.Unlock() }

func (n *node) openHub(c *choice) (*hub, error) {
	h := &hub{choice: c, node: n, peers: map[uint64]*peer{}, pins: map[*region.Region][]*pin{}}
	h.changed.L = &h.mu
	for _, info := range c.rails {
		domain, err := c.library.Open(info)
		if err != nil {
			h.lost = append(h.lost, h.explain(info, err))
			continue
		}
		r := &rail{Domain: domain, info: info}
		h.rails = append(h.rails, r)
		if info.MRMode&ofi.MREndpoint == 0 {
			r.scope = h.newScope(r, nil)
		}
	}
	if h.rails == nil {
		return nil, h.lost[0]
	}
	if err := h.port.open(h); err != nil {
		h.close()
		return nil, h.explain(h.rails[0].info, err)
	}
	h.offer.Name, h.offer.Rails = h.port.Name(), len(h.rails)
	h.software = n.isSoftware(h.rails[0].info)
	h.learnAbilities()
	if c.name == "shm" {
		h.hazard = new(found("fabric-shm-locks", "libfabric's shm provider waits for ever on a peer that is frozen or killed while it holds a lock"))
	}
	h.startPolling()
	return h, nil
}

// closePatience limits the wait for a port to close. EFA's waits for its messages to a frozen peer.
const closePatience = 2 * time.Second

// close follows that of the peers.
func (h *hub) close() {
	h.lock()
	h.closed = true
	h.stopPolling()
	h.unlock()
	h.running.Wait()
	h.lock()
	clear(h.pins) // Nothing else uses the provider now.
	h.unlock()
	done := make(chan struct{})
	go func() {
		defer close(done)
		if h.port.endpoint != nil {
			h.port.close()
		}
		for _, r := range h.rails {
			if r.scope != nil {
				r.scope.close()
			}
			r.Close()
		}
	}()
	select {
	case <-done:
	case <-time.After(closePatience):
	}
}
