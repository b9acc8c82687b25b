package fabric

import (
	"context"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/fifo"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
	"github.com/yonder-rdma/yonder/internal/transport/rma"
)

const (
	// maxQueuePairs limits those of a rail, both directions together. An EFA has 256.
	maxQueuePairs = 128
	// depth limits the transfers of a queue pair, and its posts.
	depth = 128
	// A transfer has at most maxTransfer bytes of an operation, or stripedTransfer where there are several rails.
	maxTransfer, stripedTransfer = 1 << 20, 256 << 10
	// window is the bytes that a queue pair has in flight. Chunks keep to what the receiver's
	// device can take while it is frozen, since the sender's endpoint would otherwise not close.
	window, chunkWindow = 16 << 20, 4 << 20
	// A queue pair that takes chunks has receives for chunkBytes.
	chunkBytes = 512 << 10
)

// A queuePair is an endpoint that serves one peer in one direction. A provider lets go of
// memory only when an endpoint closes, and this one can be closed without harm to anyone else.
type queuePair struct {
	*endpoint
	session   *session
	handshake *rma.Handshake
	domain    *domain
	initiator bool
	far       uint64 // the address of the other end

	transfers map[uint64]*transfer
	queue     fifo.Queue[transfer] // that have something to post
	lastID    uint64

	active  bool // it is in the fabric's list
	inTrial bool
	broken  bool
}

// Dial opens an endpoint on a route's rail, and swaps names with the peer's.
func (s *session) Dial(ctx context.Context, route rma.Route, h *rma.Handshake) (rma.QueuePair, rma.Limits, error) {
	q, name, err := s.newQueuePair(route.Index, h, true)
	if err != nil {
		return nil, rma.Limits{}, err
	}
	var theirs queuePairParams
	err = h.Exchange(ctx, queuePairParams{Route: route.Index, Name: name}, &theirs)
	if err == nil {
		err = q.join(theirs.Name)
	}
	if err != nil {
		q.Close()
		return nil, rma.Limits{}, err
	}
	limits := rma.Limits{Domain: q.domain.Domain, Depth: depth, Window: window, MaxTransfer: min(maxTransfer, q.scope.rail.info.MaxTransfer)}
	if s.routes > 1 {
		limits.MaxTransfer = min(limits.MaxTransfer, stripedTransfer)
	}
	if s.methods.using(byChunks) != 0 {
		limits.Window = chunkWindow
	}
	return q, limits, nil
}

// Accept opens the far end of the peer's queue pair.
func (s *session) Accept(_ context.Context, h *rma.Handshake) (rma.Endpoint, error) {
	var theirs queuePairParams
	if h.Params(&theirs) != nil || theirs.Route < 0 || theirs.Route >= s.routes || h.Messages {
		return nil, rma.ErrRefused
	}
	q, name, err := s.newQueuePair(theirs.Route, h, false)
	if err != nil {
		return nil, err
	}
	if err := q.join(theirs.Name); err != nil {
		q.Close()
		return nil, err
	}
	h.Reply(q.domain.Domain, queuePairParams{Name: name})
	return q, nil
}

func (s *session) newQueuePair(route int, h *rma.Handshake, initiator bool) (q *queuePair, name []byte, err error) {
	f := s.fabric
	q = &queuePair{session: s, handshake: h, initiator: initiator, transfers: map[uint64]*transfer{}}
	f.opening.Lock()
	name, err = q.open(f.railOf(route))
	if err == nil {
		q.domain, err = q.scope.domain(s.methods)
	}
	f.opening.Unlock()
	if err != nil && q.endpoint != nil {
		q.Close()
	}
	return q, name, err
}

func (q *queuePair) open(r *rail) (name []byte, err error) {
	s, f := q.session, q.session.fabric
	f.lock()
	defer f.unlock()
	if r.queuePairs >= maxQueuePairs {
		return nil, diag.New(diag.FabricEndpointLimit, "%s has %d endpoints open for its peers, which is the limit", f.labelOf(r.info), maxQueuePairs)
	}
	q.endpoint, err = f.openEndpoint(r, depth, depth, s.methods.using(byChunks) != 0)
	if err != nil {
		return nil, f.explain(r.info, err)
	}
	r.queuePairs++
	q.table()[q.handshake.ID] = q
	incoming := access.Write
	if q.initiator {
		incoming = access.Read
	}
	if s.methods[incoming] == byChunks {
		if err := q.listen(q, chunkBytes, depth); err != nil {
			return nil, f.explain(r.info, err)
		}
	}
	return q.Name(), nil
}

func (q *queuePair) table() map[uint32]*queuePair {
	if q.initiator {
		return q.session.initiators
	}
	return q.session.targets
}

// join gives the queue pair the name of its other end. It is polled throughout its trial, since a provider may have to connect.
func (q *queuePair) join(name []byte) (err error) {
	f := q.session.fabric
	f.lock()
	defer f.unlock()
	q.far, err = q.Insert(name)
	if err != nil {
		return f.unreachable(q.scope.rail.info, err)
	}
	q.inTrial = true
	q.activate()
	return nil
}

// Ready ends the trial.
func (q *queuePair) Ready() {
	q.session.fabric.lock()
	defer q.session.fabric.unlock()
	q.inTrial = false
}

// activate has the fabric poll the queue pair for as long as it has work.
func (q *queuePair) activate() {
	if !q.active {
		f := q.session.fabric
		q.active = true
		f.active = append(f.active, q)
		f.stir()
	}
}

// fail stops the queue pair, and has rma close it.
func (q *queuePair) fail(err error) {
	if q.broken {
		return
	}
	q.broken = true
	if !q.initiator {
		err = transferFailed(q.session.fabric.labelOf(q.scope.rail.info), err)
	}
	q.handshake.Fail(err)
}

// Close closes the endpoint, and its domain if that is its own.
func (q *queuePair) Close() {
	f := q.session.fabric
	// A provider accepts a socket in one poll and reads its request in a later one,
	// which for ofi_rxm is 10 ms later. Closed between the two, it never closes the socket.
	for polls := 0; polls < 25 && q.pollIfConnecting(); polls++ {
		time.Sleep(time.Millisecond)
	}
	f.lock()
	q.shut()
	f.unlock()
	if q.scope.endpoint != nil && q.domain != nil {
		q.domain.Close()
	}
}

// pollIfConnecting polls a queue pair on sockets that is in its trial, and reports whether it was one.
func (q *queuePair) pollIfConnecting() bool {
	f := q.session.fabric
	f.lock()
	defer f.unlock()
	if q.closed || !f.sockets || !q.inTrial {
		return false
	}
	q.broken = true // Its completions are dropped from now on.
	_, _ = q.Poll(make([]ofi.Completion, 16))
	return true
}

// shut takes all memory back from the provider. The caller holds the lock.
func (q *queuePair) shut() {
	if q.closed {
		return
	}
	q.close()
	q.broken = true
	q.scope.rail.queuePairs--
	delete(q.table(), q.handshake.ID)
	q.transfers = nil
	q.queue = fifo.Queue[transfer]{}
}
