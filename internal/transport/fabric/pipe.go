package fabric

import (
	"errors"
	"fmt"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/fifo"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	// maxPipes limits those of a hub. Each takes a queue pair on every device, and an EFA has 256.
	maxPipes = 128
	// depth limits the transfers of an end, and its posts.
	depth = 128
	// An end that takes chunks has receives for so many bytes.
	chunkBytes = 512 << 10
)

// A pipe carries one node's reads and writes of another's regions. It is an outlet
// at the first and an inlet at the second, and is never mended but only replaced.
type pipe struct {
	peer   *peer
	number uint32
	ends   []*end
	trying bool
	holds  map[uint64]*hold // an inlet's, by region
	lastID uint64           // of an outlet's transfers
}

// An end is a pipe's endpoint on one rail.
type end struct {
	*endpoint
	pipe  *pipe
	index int
	far   uint64     // the address of the other end
	pad   wire.Place // at the other end

	transfers map[uint64]*transfer
	queue     fifo.Queue[transfer] // that have something to post
	load      int                  // bytes
	small     int                  // how many of the transfers are of the small lane
	full      bool                 // for large work
	hot       bool                 // in the hub's list
	broken    error
	// The watch for a stall.
	steps, seen uint64
	seenAt      time.Duration
}

// openPipe makes this side's ends. It lets go of the lock between them, since each may take milliseconds.
func (p *peer) openPipe(number uint32, s side) (*pipe, error) {
	h := p.hub
	if h.pipes >= maxPipes {
		return nil, found("fabric-endpoint-limit", "%s has %d sets of endpoints open for its peers, which is the limit", h.label(), maxPipes)
	}
	h.pipes++
	made := &pipe{peer: p, number: number, trying: true, holds: map[uint64]*hold{}}
	receives := access.Read
	if s == owner {
		receives = access.Write
	}
	for i := range p.ends {
		r := h.rails[i%len(h.rails)]
		endpoint, err := h.openEndpoint(r, depth, depth, p.methods.using(byChunks) != 0)
		if err == nil {
			e := &end{endpoint: endpoint, pipe: made, index: i, transfers: map[uint64]*transfer{}}
			made.ends = append(made.ends, e)
			if p.methods[receives] == byChunks {
				err = e.listen(e, chunkBytes, depth)
			}
		}
		h.unlock()
		h.lock()
		if err == nil && (p.closed || p.deaf) {
			err = errs.ErrClosed
		}
		if err != nil {
			made.close(nil)
			return nil, h.explain(r.info, err)
		}
	}
	return made, nil
}

func (s *pipe) names() (names [][]byte) {
	for _, e := range s.ends {
		names = append(names, e.Name())
	}
	return names
}

// join gives each end the name of its other.
func (s *pipe) join(names [][]byte) (err error) {
	if len(names) != len(s.ends) {
		return errors.New("the peer's pipe has another number of ends")
	}
	for i, e := range s.ends {
		if e.far, err = e.Insert(names[i]); err != nil {
			return s.peer.hub.unreachable(err)
		}
		e.heat()
	}
	return nil
}

// live yields the ends that take work. A nil pipe has none.
func (s *pipe) live(yield func(*end) bool) {
	for i := 0; s != nil && i < len(s.ends); i++ {
		if e := s.ends[i]; !e.stopped && !yield(e) {
			return
		}
	}
}

// heat has the hub poll the end for as long as it has work.
func (e *end) heat() {
	if h := e.pipe.peer.hub; !e.hot {
		e.hot, h.hot, e.seenAt = true, append(h.hot, e), 0
		h.stir()
	}
}

// fail has the next pump act on a failure. Until then the hub may be in the middle of the end's completions.
func (e *end) fail(err error) {
	if e.broken == nil {
		e.broken = err
		e.pipe.peer.touch()
	}
}

// checkProgress fails an outlet's end that has stalled. The far end of an inlet sees to that itself.
func (e *end) checkProgress() {
	p, now := e.pipe.peer, progress.Now()
	if patience := p.hub.node.Patience(); e.steps != e.seen || e.seenAt == 0 || len(e.transfers) == 0 {
		e.seen, e.seenAt = e.steps, now
	} else if now-e.seenAt > patience && e.pipe == p.outlet {
		e.fail(fmt.Errorf("no progress for %v", patience))
	}
}

func (s *pipe) pump() {
	p := s.peer
	for e := range s.live {
		e.pump()
		if e.broken == nil {
			continue
		}
		switch cause := found("rdma-transfer-failed", "%s: %v", p.hub.labelOf(e.rail.info), e.broken); {
		case s.trying:
			e.shut(nil)
			p.hub.changed.Broadcast()
		case s == p.outlet:
			p.failOutlet(cause)
		default:
			p.dropInlet(cause)
		}
	}
}

// shut closes an end, and shows each of its transfers to cut.
func (e *end) shut(cut func(*transfer)) {
	if e.pipe.trying && e.pipe.peer.hub.sockets {
		e.finishAccepting()
	}
	e.close()
	for _, t := range e.transfers {
		if cut != nil {
			cut(t)
		}
		t.free()
	}
	e.transfers, e.queue = nil, fifo.Queue[transfer]{}
}

func (s *pipe) close(cut func(*transfer)) {
	for e := range s.live {
		e.shut(cut)
	}
	for _, h := range s.holds {
		h.release()
	}
	s.holds = nil
	s.peer.hub.pipes--
}
