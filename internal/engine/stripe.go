package engine

import (
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	// widenFrom is the backlog on a lone bulk lane from which the engine asks for more.
	widenFrom = 2 << 20
	// spillFrom is the backlog from which a batch goes to another bulk lane.
	// Below it, one connection keeps its congestion window warm.
	spillFrom = wire.MaxPayload
)

// weight is what a batch adds to its lane's backlog.
func weight(b *transport.Batch) int64 { return int64(b.Size * len(b.Offs)) }

// postBulk spreads large batches over the bulk lanes, since many networks cap what one connection carries.
func (e *Engine) postBulk(b *transport.Batch, lanes []lane) *progress.Task {
	bulk := lanes[transport.BulkLane:]
	if len(bulk) == 1 && bulk[0].requester.backlog.Load()+weight(b) >= widenFrom {
		e.host.Widen()
	}
	b.Lane = roomiest(lanes)
	if len(bulk) > 1 && b.Size > wire.MaxPayload {
		return e.splits.post(b, lanes)
	}
	return lanes[b.Lane].requester.post(b)
}

// roomiest returns the bulk lane with the least backlog, or an earlier one that has little.
func roomiest(lanes []lane) int {
	best, least := transport.BulkLane, lanes[transport.BulkLane].requester.backlog.Load()
	for i := transport.BulkLane + 1; i < len(lanes) && least >= spillFrom; i++ {
		if backlog := lanes[i].requester.backlog.Load(); backlog < least {
			best, least = i, backlog
		}
	}
	return best
}

// A split is one large operation, cut into a part for each of several lanes.
type split struct {
	owner *splits
	whole *transport.Batch
	count int
	open  atomic.Int32 // parts that are not finished, and abandonments under way
	parts []splitPart  // at least count
}

type splitPart struct {
	transport.Batch
	off [1]uint64
	buf [1][]byte
}

var spareSplits = sync.Pool{New: func() any { return new(split) }}

// splits are an engine's unfinished ones.
type splits struct {
	mu      sync.Mutex
	byWhole map[*transport.Batch]*split
}

// post cuts b into parts, of which the first takes b.Lane.
func (ss *splits) post(b *transport.Batch, lanes []lane) (first *progress.Task) {
	s := spareSplits.Get().(*split)
	stripes, from := len(lanes)-transport.BulkLane, b.Lane-transport.BulkLane
	count := min(stripes, (b.Size+wire.MaxPayload-1)/wire.MaxPayload)
	s.owner, s.whole, s.count, b.Lane = ss, b, count, transport.AllBulkLanes
	s.open.Store(int32(count))
	if len(s.parts) < count {
		s.parts = make([]splitPart, count)
	}
	ss.mu.Lock()
	if ss.byWhole == nil {
		ss.byWhole = map[*transport.Batch]*split{}
	}
	ss.byWhole[b] = s
	ss.mu.Unlock()

	size := (b.Size/count + 4096) &^ 4095
	for i := range count {
		p := &s.parts[i]
		if p.Finished == nil {
			p.Finished = s.release
		}
		p.off[0], p.buf[0] = b.Offs[0]+uint64(i*size), b.Bufs[0][i*size:min((i+1)*size, b.Size)]
		p.Kind, p.Region, p.Size, p.Offs, p.Bufs = b.Kind, b.Region, len(p.buf[0]), p.off[:], p.buf[:]
		p.Lane, p.Flow = transport.BulkLane+(from+i)%stripes, b.Flow
		// The caller may drive the first part. Workers drive the others beside it.
		if task := lanes[p.Lane].requester.post(&p.Batch); i == 0 {
			first = task
		} else if task != nil {
			task.Wake()
		}
	}
	return first
}

// release finishes the whole with its last part.
func (s *split) release() {
	ss := s.owner
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if s.open.Add(-1) > 0 {
		return
	}
	whole := s.whole
	for i := range s.count {
		if err := s.parts[i].Err; err != nil {
			whole.Fail(0, whole.Interrupted(err)) // Other parts may be in place.
		}
	}
	s.free()
	whole.Finished()
}

func (s *split) free() {
	delete(s.owner.byWhole, s.whole)
	for i := range s.count {
		s.parts[i].Reset()
		s.parts[i].buf[0] = nil
	}
	s.owner, s.whole = nil, nil
	spareSplits.Put(s)
}

func (ss *splits) abandon(b *transport.Batch, lanes []lane) transport.Fate {
	ss.mu.Lock()
	s := ss.byWhole[b]
	if s != nil {
		s.open.Add(1)
	}
	ss.mu.Unlock()
	if s == nil {
		return transport.Finished
	}
	var fates [transport.Detached + 1]int
	count := s.count
	for i := range count {
		p := &s.parts[i].Batch
		fate := lanes[p.Lane].requester.abandon(p, 1)
		fates[fate]++
		if fate == transport.Withdrawn {
			s.open.Add(-1)
		}
	}
	if fates[transport.Withdrawn] == count {
		ss.mu.Lock()
		defer ss.mu.Unlock()
		s.free()
		return transport.Withdrawn
	}
	s.release()
	if fates[transport.Finished] == count {
		return transport.Finished
	}
	return transport.Detached
}
