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
	local    *yonder.Region // that holds it, or nil
	readBack []byte
}

// A target is a worker's share of one region.
type target struct {
	kind       string
	remote     *yonder.Remote // or nil
	epoch      uint64
	inherited  bool // from an earlier life, so that nothing is known yet
	slot, lane model
	seen       [words]uint64 // last, as a guess for a compare-and-swap
}

func newWorker(m *Member, id workerID, p *progress) *worker {
	w := &worker{
		workerID: id, member: m, progress: p, rand: rand.New(rand.NewPCG(m.Seed, uint64(id.owner*hands+id.hand))),
		buffer: make([]byte, slotSize()), readBack: make([]byte, slotSize()),
	}
	for _, kind := range kinds {
		w.targets = append(w.targets, &target{kind: kind, slot: model{known: make([]byte, slotSize())}, lane: model{known: make([]byte, words)}})
	}
	noise()
	return w
}

// equip is for when there is a node.
func (w *worker) equip() {
	if w.hand == 1 {
		w.local = must(w.member.node.Alloc(int64(slotSize()), 0))
		w.buffer = w.local.Bytes()
	}
}

var noise = sync.OnceValue(func() []byte {
	b := make([]byte, slotSize()+1<<16)
	must(rand.NewChaCha8([32]byte{}).Read(b))
	return b
})

func (w *worker) noise(n int) []byte { return noise()[w.rand.IntN(len(noise())-n):][:n] }

func (w *worker) slotAt() int64 { return int64(slotsAt + w.seat()*slotSize()) }

func (w *worker) run() {
	w.queue = w.member.node.NewQueue()
	for !w.member.resting.Load() {
		t := w.targets[w.rand.IntN(len(w.targets))]
		if t.remote == nil {
			w.recover(t)
		}
		w.step(t)
		time.Sleep(time.Duration(w.rand.Int64N(int64(*pause) + 1)))
	}
	for _, t := range w.targets {
		w.recover(t)
		t.remote = nil
	}
	check(w.queue.Close())
}

// step makes a blocking call, or posts and waits, and now and then cancels that half way.
func (w *worker) step(t *target) {
	queued := w.rand.IntN(2) == 0
	ctx, ops := context.Background(), w.plan(t, queued)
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
		w.judge(t, &ops[i])
	}
	if err == nil {
		return
	}
	// The buffers are the caller's again. If they are still read, a wrong byte will show.
	for _, o := range ops {
		clear(o.buf)
	}
	w.failed(t, err)
	w.recover(t)
	for _, o := range ops {
		if bytes.Count(o.buf, []byte{0}) != len(o.buf) {
			breach("a late write: %v had a buffer changed after %v", w, err)
		}
	}
}

// The causes that faults and cancellation may give an operation. A native atomic whose queue pair fails has only ErrUncertain.
var causes = []error{yonder.ErrPeerLost, yonder.ErrRevoked, yonder.ErrClosed, yonder.ErrSkipped, yonder.ErrUncertain, yonder.ErrNotDurable, context.DeadlineExceeded}

// judge checks an operation's outcome against the model, and then enters it there.
func (w *worker) judge(t *target, o *op) {
	m := &t.lane
	if o.verb == read || o.verb == write {
		m = &t.slot
	}
	changes := o.verb != read && o.verb != load && o.verb != persist
	if err := o.outcome; err != nil {
		uncertain := errors.Is(err, yonder.ErrUncertain)
		if changes && (uncertain || err == errUntold) {
			m.doubts = append(m.doubts, o.span)
		}
		if err == errUntold {
			return
		}
		if !slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) }) {
			breach("an error that no fault explains: %v", err)
		}
		w.progress.failed.Add(1)
		if uncertain {
			w.progress.uncertain.Add(1)
		}
		return
	}
	w.progress.succeeded.Add(1)
	w.progress.bytes.Add(int64(len(o.buf)))
	if o.verb == read {
		w.verify(t, m.compare(span{o.off, o.buf}, wrongByte))
	} else if m == &t.lane && o.verb != persist && !o.blind {
		t.seen[o.off] = o.old
		w.verify(t, m.compare(span{o.off, []byte{byte(o.old >> (8 * w.seat()))}}, wrongAtomic))
	}
	if changes && (o.verb != compareAndSwap || o.old == o.a) {
		copy(m.known[o.off:], o.data)
	}
}

const wrongByte, wrongAtomic = "a wrong byte", "an atomic lost or doubled"

func (w *worker) verify(t *target, err error) {
	if err != nil {
		breach("%v; %v, in %v", err, w, t.remote.Path())
	}
}

func (w *worker) failed(t *target, err error) {
	if errors.Is(err, yonder.ErrPeerLost) {
		w.progress.lost.Add(1)
	}
	if t.remote != nil && (errors.Is(err, yonder.ErrPeerLost) || errors.Is(err, yonder.ErrRevoked) || errors.Is(err, yonder.ErrClosed)) {
		if w.rand.IntN(2) == 0 { // A program may well forget it.
			t.remote.Close()
		}
		t.remote = nil
	}
}

// recover returns once the target is reached, and its models are checked and free of doubt.
func (w *worker) recover(t *target) {
	for tries := 1; ; tries++ {
		err := w.attach(t)
		if err == nil {
			err = w.audit(t)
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
	peer, err := w.member.reach(w.owner)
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
			breach("a wrong byte: %v finds that the file has lost its epoch", w)
		}
		t.slot.reset()
		t.lane.reset()
		t.epoch, t.inherited = epoch, t.epoch == 0 && w.member.Life > members
	}
	t.remote = r
	return nil
}

// audit makes a small write in the midst of what is uncertain, which it would overtake if
// it could. Once that has succeeded nothing earlier may be applied, and everything is read back.
func (w *worker) audit(t *target) error {
	ctx, later := context.Background(), op{verb: write}
	if n := len(t.slot.doubts); n > 0 {
		d := t.slot.doubts[w.rand.IntN(n)]
		later.off = d.off + w.rand.IntN(len(d.data))
	}
	later.data = w.noise(min(64, slotSize()-later.off))
	later.buf = slices.Clone(later.data)
	err := w.call(ctx, t.remote, &later)
	w.judge(t, &later)
	if err != nil {
		return err
	}
	shared, lane := make([]byte, 8*words), make([]byte, words)
	if err := errors.Join(t.remote.Read(ctx, shared, wordsAt), t.remote.Read(ctx, w.readBack, w.slotAt())); err != nil {
		return err
	}
	for i := range lane {
		lane[i] = shared[8*i+w.seat()]
	}
	if t.inherited {
		t.inherited = false
		copy(t.slot.known, w.readBack)
		copy(t.lane.known, lane)
	}
	t.slot.settle(w.readBack, later.span)
	t.lane.settle(lane, span{})
	w.verify(t, errors.Join(t.slot.compare(span{0, w.readBack}, wrongByte), t.lane.compare(span{0, lane}, wrongAtomic)))
	return nil
}
