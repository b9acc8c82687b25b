package fabric

import (
	"errors"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

// An endpoint is libfabric's, with the operations that it holds.
type endpoint struct {
	ofi.Endpoint
	rail    *rail
	scope   *scope
	room    int               // for operations other than receives
	posted  map[uintptr]*post // and the vacant
	vacant  []*post           // receives that are to be posted
	stopped bool
}

// A post is one operation.
type post struct {
	ofi.Op
	slot   slot // that it owns, if any
	poster poster
}

// A poster hears how its posts have ended, unless the endpoint closes first. n counts the bytes of a receive.
type poster interface {
	completed(op *post, n int, err error)
}

var sparePosts = sync.Pool{New: func() any { return new(post) }}

func newPost(by poster, verb ofi.Verb, peer uint64, s slot) *post {
	op := sparePosts.Get().(*post)
	op.poster, op.Verb, op.Peer, op.slot = by, verb, peer, s
	return op
}

func (op *post) free() {
	op.slot.free()
	*op = post{}
	sparePosts.Put(op)
}

// efaPackets is how many the efa fabric cuts a large slot into. Its queues count packets, and some versions crash when they run out.
const efaPackets = 9

// openEndpoint makes one with room for so many posts and receives, or as many as the provider allows.
func (h *hub) openEndpoint(r *rail, posts, receives int, carriesMessages bool) (*endpoint, error) {
	packets := 1
	if h.name == efa && carriesMessages {
		packets = efaPackets
	}
	e := &endpoint{rail: r, scope: r.scope, room: min(posts, r.info.MaxPosts/packets), posted: map[uintptr]*post{}}
	var err error
	if e.Endpoint, err = r.Endpoint(e.room*packets, min(receives*packets, r.info.MaxReceives)); err != nil {
		return nil, err
	}
	if e.scope == nil {
		e.scope = h.newScope(r, e.Endpoint)
	}
	return e, nil
}

// listen keeps receives posted for so many bytes. Each goes back with relisten.
func (e *endpoint) listen(by poster, bytes, limit int) error {
	for range min(bytes/e.scope.hub.offer.Slot, limit, e.rail.info.MaxReceives) {
		s, err := e.scope.large.take()
		if err != nil {
			return err
		}
		op := newPost(by, ofi.Receive, 0, s)
		op.Bufs[0], op.Descriptors[0] = s.bytes, s.descriptor
		e.posted[op.Context()] = op
		e.relisten(op)
	}
	return e.restock()
}

func (e *endpoint) relisten(op *post) { e.vacant = append(e.vacant, op) }

func (e *endpoint) restock() error {
	for n := len(e.vacant); n > 0; n-- {
		op := e.vacant[n-1]
		if err := e.Post(&op.Op); err == ofi.ErrAgain {
			break
		} else if err != nil {
			return err
		}
		e.vacant = e.vacant[:n-1]
	}
	return nil
}

// post starts op, or frees it.
func (e *endpoint) post(op *post) (err error) {
	err = ofi.ErrAgain
	if e.room > 0 {
		err = e.Post(&op.Op)
	}
	if err != nil {
		op.free()
		return err
	}
	e.room--
	e.posted[op.Context()] = op
	return nil
}

// reap passes some completions on, and returns how many. An error is of no one post.
func (e *endpoint) reap(room []ofi.Completion) (int, error) {
	if err := e.restock(); err != nil {
		return 0, err
	}
	n, err := e.Poll(room)
	for _, c := range room[:n] {
		e.complete(c.Context, int(c.Length), nil)
	}
	if err == nil {
		return n, nil
	}
	if f, ok := errors.AsType[*ofi.Failure](err); ok && e.complete(f.Context, 0, f) {
		return 1, nil
	}
	return 0, err
}

func (e *endpoint) complete(context uintptr, n int, err error) bool {
	op := e.posted[context]
	if op == nil {
		return false
	}
	if op.Verb == ofi.Receive {
		op.poster.completed(op, min(n, len(op.Bufs[0])), err)
		return true
	}
	delete(e.posted, context)
	e.room++
	op.poster.completed(op, 0, err)
	op.free()
	return true
}

// finishAccepting comes before the close of an endpoint that a peer may be connecting to. A provider accepts a socket in one
// poll and reads its request in a later one, which for ofi_rxm is 10 ms later. Closed between the two, it never closes the socket.
func (e *endpoint) finishAccepting() {
	var room [16]ofi.Completion
	for range 25 {
		_, _ = e.Poll(room[:])
		time.Sleep(time.Millisecond)
	}
}

// close returns once the provider has let go of all memory.
func (e *endpoint) close() {
	if e.stopped {
		return
	}
	e.stopped = true
	if e.scope.on != nil {
		e.scope.close() // An endpoint does not close while registrations are bound to it.
	}
	e.Close()
	for _, op := range e.posted {
		op.free()
	}
	e.posted, e.vacant = nil, nil
}
