// Package queue gathers operations into batches, starts them in the order that
// the contract asks for, and waits for them. Blocking calls use it too.
package queue

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// An Op numbers the posts of one queue, from 1.
type Op uint64

// maxOpen limits the batches that a poster keeps open to further posts.
const maxOpen = 1024

// A Queue is used by one goroutine at a time, the poster. Its timer, and a
// region that closes, work on it from others.
type Queue struct {
	// The poster's own.
	posts    Op
	last     *batch            // the likeliest to take the next post
	open     map[uint64]*batch // the others that may, by the key of their shape
	fenced   bool
	blocking bool   // it serves one blocking call, which waits at once
	overdue  bool   // the next wait is not to poll
	node     *Node  // nil for a blocking call
	flow     uint64 // tells its batches from those of other queues
	habit    habit
	polled   []*progress.Task

	// What other goroutines tell it.
	landed atomic.Pointer[batch]
	poked  atomic.Bool
	mode   atomic.Int32
	bell   chan struct{}

	mu         sync.Mutex
	head, tail *batch // unfinished, oldest first
	length     int
	bytes      int      // of memory that they hold
	deep       bool     // its links have not kept up
	stuck      error    // why posts fail, until a batch finishes
	unstarted  *batch   // the first of them that has not had its turn
	held       []*batch // have had their turn, and wait for a gate
	tasks      []inFlight
	free       [classes][]*batch
	failures   failures
	reportedAt Op // the last post before a wait last reported a failure
	skipFrom   Op // the barrier from which work is skipped, or 0
	cut        Op // work up to here is cancelled
	cutBy      error
	watchers   []watcher
	timer      *time.Timer
	armed      bool
	attended   bool
	closed     bool
}

// none is the last batch of a queue that has no open one.
var none = &batch{}

// A Node is what the queues of one node share.
type Node struct {
	// Patience is how long a post waits for room in a queue that stands still.
	Patience time.Duration
	Workers  *progress.Pool
	Self     Peer // behind its own regions
	walks    atomic.Bool
}

// Init prepares a queue.
func (q *Queue) Init(n *Node) {
	q.last, q.node, q.habit.usual = none, n, &n.walks
	q.flow = flows.Add(1)
}

// flows counts the queues that have been made.
var flows atomic.Uint64

// WriteOfSrc is a kind for Word alone.
const WriteOfSrc wire.Kind = 0

// Word posts an atomic with one operand and no result, or a write of value or of
// src. For 8 bytes, which come by the million, it does what post does without a call.
func (q *Queue) Word(t *Target, kind wire.Kind, off int64, value uint64, src []byte) Op {
	if kind == WriteOfSrc {
		kind = wire.Write
		if len(src) != 8 {
			return q.Transfer(t, kind, off, src)
		}
		value = *memops.Word(src, 0)
	}
	b, op := q.last, q.posts+1
	n := b.n
	if !t.HoldsWord(off) || b.words != t || b.kind != kind || n+1 >= b.room || op == q.habit.due {
		return q.otherWord(t, kind, off, value)
	}
	// All loads come before any store: many hosts keep a load from passing one.
	offs, ops, data := &b.offs[n], &b.ops[n], memops.Word(b.data, int64(8*n))
	*offs, *ops, *data, q.posts = uint64(off), op, value, op
	memops.Publish(&b.n, n+1)
	if b.unsealed() {
		return op
	}
	return q.lateWord()
}

// otherWord is Word for all that does not simply go next in the last batch.
func (q *Queue) otherWord(t *Target, kind wire.Kind, off int64, value uint64) Op {
	s := shape{target: t, kind: kind, size: 8}
	if q.last.shape != s && q.switchTo(s) != none {
		return q.Word(t, kind, off, value, nil)
	}
	return q.post(s, entry{off: off, a: value}, t.check(kind, off, 8))
}

// lateWord posts the last word again if its batch was sealed without it.
func (q *Queue) lateWord() Op {
	b := q.last
	if n := b.n - 1; !q.caught(b) {
		q.posts--
		return q.post(b.shape, entry{off: int64(b.offs[n]), a: wire.Words(b.data)[n]}, nil)
	}
	return q.posts
}

// Transfer posts a read, a write or a message. For a call or a reply, off is the call's id.
func (q *Queue) Transfer(t *Target, kind wire.Kind, off int64, buf []byte) Op {
	return q.post(shape{target: t, kind: kind, size: len(buf)}, entry{off: off, buf: buf}, t.check(kind, off, int64(len(buf))))
}

// TransferRegion posts a read into, or a write from, n bytes of a local region.
func (q *Queue) TransferRegion(t *Target, kind wire.Kind, off int64, local *region.Region, localOff, n int64) Op {
	buf, err := localBuffer(kind, local, localOff, n)
	if remote := t.check(kind, off, n); remote != nil {
		err = remote
	}
	return q.post(shape{t, kind, len(buf), local}, entry{off: off, buf: buf}, err)
}

var errLocalClosed = errs.Errorf(errs.ErrClosed, "the local region is closed")

func localBuffer(kind wire.Kind, r *region.Region, off, n int64) ([]byte, error) {
	mem, ok := r.Pin()
	if !ok {
		return nil, errLocalClosed
	}
	defer r.Unpin()
	switch err := errs.Outside(off, n, r.Size()); {
	case err != nil:
		return nil, errs.Errorf(errs.ErrBounds, "in the local region, %w", err)
	case off+n > int64(len(mem)):
		return nil, errs.Errorf(errs.ErrStorage, "the local region's file was truncated")
	case kind == wire.Read && r.Memory.ReadOnly:
		return nil, errs.Errorf(errs.ErrAccess, "the local region is a file that was mapped read-only")
	}
	return mem[off : off+n], nil
}

// Atomic posts an atomic. The old value goes to old, unless that is nil.
func (q *Queue) Atomic(t *Target, kind wire.Kind, off int64, a, b uint64, old *uint64) Op {
	if old != nil {
		kind |= wire.Fetch
	}
	return q.post(shape{target: t, kind: kind, size: 8}, entry{off, a, b, wire.WordBytes(old)}, t.check(kind, off, 8))
}

// Persist posts a flush of n bytes at off.
func (q *Queue) Persist(t *Target, off, n int64) Op {
	return q.post(shape{target: t, kind: wire.Persist, size: 8}, entry{off: off, a: uint64(n)}, t.check(wire.Persist, off, n))
}

// Fence makes later posts follow earlier ones.
func (q *Queue) Fence() {
	q.forget()
	q.fenced = true
}

// forget keeps later posts out of the batches that are open.
func (q *Queue) forget() {
	q.last = none
	if len(q.open) > 0 {
		clear(q.open)
	}
}

// post adds an operation. One with a mistake takes its turn like any other, and then fails.
func (q *Queue) post(s shape, e entry, mistake error) Op {
	q.posts++
	b := q.last
	if b.shape != s {
		b = q.switchTo(s)
	}
	added := false
	if mistake == nil && b.n < b.room {
		b.put(q.posts, e)
		if memops.CanPublish() {
			memops.Publish(&b.n, b.n+1)
		} else {
			atomic.StoreUint64(&b.n, b.n+1)
		}
		added = b.unsealed() || q.caught(b)
	}
	if !added {
		b = q.begin(s, e, mistake)
	}
	switch {
	case q.blocking:
	case q.posts == q.habit.due:
		q.habit.started()
		q.push(true)
	case b.n == b.room:
		q.filled(b)
	}
	return q.posts
}

// caught reports whether a post that was published to a batch as it was sealed got in.
func (q *Queue) caught(b *batch) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	in := b.n == b.taken
	b.n, b.room = b.taken, b.taken
	return in
}

// switchTo returns the open batch of a shape, or none.
func (q *Queue) switchTo(s shape) *batch {
	// A batch that has been reused since is open under its new shape, if at all.
	b := q.open[s.key()]
	if b != nil && b.shape == s {
		q.last = b
		return b
	}
	if b = q.last; b.n < b.room && !q.blocking {
		if q.open == nil || len(q.open) >= maxOpen {
			q.open = map[uint64]*batch{}
		}
		q.open[b.key()] = b
	}
	q.last = none
	return none
}

// begin puts an operation in a new batch.
func (q *Queue) begin(s shape, e entry, mistake error) *batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	if s.ordered() {
		q.Fence()
	}
	if err := q.makeRoom(); err != nil {
		q.failures.add(failure{q.posts, s.target, s.kind, e.off, err})
		s.target.countOne(s.kind, s.size, err)
		return none
	}
	if s.kind == wire.Persist {
		q.gatherBefore(s.target)
	}
	b := q.newBatch(s)
	b.queue, b.first, b.barrier, b.mistake = q, q.posts, q.fenced, mistake
	b.shape = s
	if mistake == nil && !q.blocking { // A blocking call has passed the door itself.
		b.mistake = b.enter()
	}
	b.open(s, q.posts, e)
	q.last, q.fenced = b, false
	q.append(b)
	if !q.blocking {
		if len(q.open) > 0 {
			q.open[s.key()] = b
		}
		q.habit.begin(q.posts)
		q.arm()
	}
	return b
}

// filled gives a batch more room, or else starts it.
func (q *Queue) filled(b *batch) {
	if b != none && b.mistake == nil && int(b.room) < b.most() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if b.sealed == 0 {
			b.reserve(4 * int(b.room))
			q.charge(b)
		}
		return
	}
	q.push(false)
}

// Flush starts what can start, and has it go on in the background.
func (q *Queue) Flush() {
	q.habit.wait()
	q.push(true)
}
