package soak

import (
	"bytes"
	"context"
	"errors"
	"log"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder"
)

// A worker uses the regions of one owner, and checks every result against its models.
type worker struct {
	workerID
	member   *Member
	progress *progress
	rand     *rand.Rand
	targets  []*target
	queue    *yonder.Queue
	buffer   []byte         // each operation has the part at its own offset
	local    *yonder.Region // the region that holds buffer, or nil
	readBack []byte
}

// A target is a worker's share of one region.
type target struct {
	kind          string
	remote        *yonder.Remote // or nil
	epoch         uint64
	adopted       bool // an earlier incarnation wrote the contents, so the models start from what is there
	slot, atomics model
	seen          [words]uint64 // the values last seen, as a guess for a compare-and-swap
}

func newWorker(m *Member, id workerID, p *progress) *worker {
	w := &worker{
		workerID: id, member: m, progress: p, rand: rand.New(rand.NewPCG(m.Seed, uint64(id.owner*workersPerPeer+id.index))),
		buffer: make([]byte, slotSize()), readBack: make([]byte, slotSize()),
	}
	for _, kind := range kinds {
		w.targets = append(w.targets, &target{kind: kind, slot: model{known: make([]byte, slotSize())}, atomics: model{known: make([]byte, words)}})
	}
	randomBytes()
	return w
}

// allocBuffer gives every second worker a buffer in a region. It needs the node to be open.
func (w *worker) allocBuffer() {
	if w.index == 1 {
		w.local = must(w.member.node.Alloc(int64(slotSize()), 0))
		w.buffer = w.local.Bytes()
	}
}

var randomBytes = sync.OnceValue(func() []byte {
	b := make([]byte, slotSize()+1<<16)
	must(rand.NewChaCha8([32]byte{}).Read(b))
	return b
})

func (w *worker) randomBytes(n int) []byte {
	return randomBytes()[w.rand.IntN(len(randomBytes())-n):][:n]
}

func (w *worker) slotAt() int64 { return int64(slotsAt + w.slotIndex()*slotSize()) }

func (w *worker) run() {
	w.queue = w.member.node.NewQueue()
	for !w.member.paused.Load() {
		t := w.targets[w.rand.IntN(len(w.targets))]
		if t.remote == nil {
			w.reattach(t)
		}
		w.step(t)
		time.Sleep(time.Duration(w.rand.Int64N(int64(*pause) + 1)))
	}
	for _, t := range w.targets {
		w.reattach(t)
		t.remote = nil
	}
	check(w.queue.Close())
}

// step makes a blocking call, or posts and waits, and now and then cancels that half way.
func (w *worker) step(t *target) {
	queued := w.rand.IntN(2) == 0
	ctx := context.Background()
	ops := w.plan(t, queued)
	if len(ops) == 0 {
		return
	}
	if w.rand.IntN(12) == 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(w.rand.Int64N(int64(*peerTimeout)))>>w.rand.IntN(16))
		defer cancel()
	}
	var err error
	if queued {
		err = w.postAll(ctx, t.remote, ops)
	} else {
		err = w.call(ctx, t.remote, &ops[0])
	}
	for i := range ops {
		w.checkOutcome(t, &ops[i])
	}
	if err == nil {
		return
	}
	// The buffers are the caller's again. If they are still read, a wrong byte will show.
	for _, o := range ops {
		clear(o.buf)
	}
	w.failed(t, err)
	w.reattach(t)
	for _, o := range ops {
		if bytes.Count(o.buf, []byte{0}) != len(o.buf) {
			violation("a late write: %v had a buffer changed after %v", w, err)
		}
	}
}

// causes are the errors that faults and cancellation may give an operation. A native atomic whose queue pair fails has only ErrUncertain.
var causes = []error{yonder.ErrPeerLost, yonder.ErrRevoked, yonder.ErrClosed, yonder.ErrSkipped, yonder.ErrUncertain, yonder.ErrNotDurable, context.DeadlineExceeded}

// checkOutcome checks an operation's outcome against the model, and then enters it there.
func (w *worker) checkOutcome(t *target, o *op) {
	m := &t.atomics
	if o.opKind == read || o.opKind == write {
		m = &t.slot
	}
	changes := o.opKind != read && o.opKind != load && o.opKind != persist
	if err := o.outcome; err != nil {
		uncertain := errors.Is(err, yonder.ErrUncertain)
		if changes && (uncertain || err == errUnreported) {
			m.uncertain = append(m.uncertain, o.span)
		}
		if err == errUnreported {
			return
		}
		if !slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) }) {
			violation("an error that no fault explains: %v", err)
		}
		w.progress.failed.Add(1)
		if uncertain {
			w.progress.uncertain.Add(1)
		}
		return
	}
	w.progress.succeeded.Add(1)
	w.progress.bytes.Add(int64(len(o.buf)))
	if o.opKind == read {
		w.verify(t, m.compare(span{o.off, o.buf}, wrongByte))
	} else if m == &t.atomics && o.opKind != persist && !o.noResult {
		t.seen[o.off] = o.old
		w.verify(t, m.compare(span{o.off, []byte{byte(o.old >> (8 * w.slotIndex()))}}, wrongAtomic))
	}
	if changes && (o.opKind != compareAndSwap || o.old == o.a) {
		copy(m.known[o.off:], o.data)
	}
}

const wrongByte, wrongAtomic = "a wrong byte", "an atomic lost or doubled"

func (w *worker) verify(t *target, err error) {
	if err != nil {
		violation("%v; %v, in %v", err, w, t.remote.Path())
	}
}

func (w *worker) failed(t *target, err error) {
	if errors.Is(err, yonder.ErrPeerLost) {
		w.progress.lost.Add(1)
	}
	if t.remote != nil && (errors.Is(err, yonder.ErrPeerLost) || errors.Is(err, yonder.ErrRevoked) || errors.Is(err, yonder.ErrClosed)) {
		if w.rand.IntN(2) == 0 { // A program may forget to close it.
			t.remote.Close()
		}
		t.remote = nil
	}
}

// reattach returns once the target is reachable, and its models are verified and hold no uncertain change.
func (w *worker) reattach(t *target) {
	for tries := 1; ; tries++ {
		err := w.attach(t)
		if err == nil {
			err = w.verifyAll(t)
		}
		if err == nil {
			return
		}
		w.failed(t, err)
		if tries%100 == 0 {
			log.Printf("%v has tried %d times: %v", w, tries, err)
		}
		time.Sleep(min(time.Duration(tries-1)*time.Millisecond, *peerTimeout/10))
	}
}

func (w *worker) attach(t *target) error {
	if t.remote != nil {
		return nil
	}
	peer, err := w.member.dial(w.owner)
	if err != nil {
		return err
	}
	r, err := peer.Lookup(context.Background(), t.kind)
	if err != nil {
		return err
	}
	epoch, err := r.Load(context.Background(), 0)
	if err != nil {
		r.Close()
		return err
	}
	if epoch != t.epoch {
		if t.epoch != 0 && t.kind == "file" {
			violation("a wrong byte: %v finds that the file has lost its epoch", w)
		}
		t.slot.reset()
		t.atomics.reset()
		t.adopted = t.epoch == 0 && w.member.Incarnation > members
		t.epoch = epoch
	}
	t.remote = r
	return nil
}

// verifyAll makes a small write into the middle of an uncertain one, which it would overtake if
// it could. Once that has succeeded nothing earlier may be applied, and everything is read back.
func (w *worker) verifyAll(t *target) error {
	ctx := context.Background()
	later := op{opKind: write}
	if n := len(t.slot.uncertain); n > 0 {
		d := t.slot.uncertain[w.rand.IntN(n)]
		later.off = d.off + w.rand.IntN(len(d.data))
	}
	later.data = w.randomBytes(min(64, slotSize()-later.off))
	later.buf = slices.Clone(later.data)
	err := w.call(ctx, t.remote, &later)
	w.checkOutcome(t, &later)
	if err != nil {
		return err
	}
	shared, atomics := make([]byte, 8*words), make([]byte, words)
	if err := errors.Join(t.remote.Read(ctx, shared, wordsAt), t.remote.Read(ctx, w.readBack, w.slotAt())); err != nil {
		return err
	}
	for i := range atomics {
		atomics[i] = shared[8*i+w.slotIndex()]
	}
	if t.adopted {
		t.adopted = false
		copy(t.slot.known, w.readBack)
		copy(t.atomics.known, atomics)
	}
	t.slot.settle(w.readBack, later.span)
	t.atomics.settle(atomics, span{})
	w.verify(t, errors.Join(t.slot.compare(span{0, w.readBack}, wrongByte), t.atomics.compare(span{0, atomics}, wrongAtomic)))
	return nil
}
