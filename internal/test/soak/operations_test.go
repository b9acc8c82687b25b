package soak

import (
	"context"
	"errors"

	"github.com/yonder-rdma/yonder"
)

type opKind int

const (
	read opKind = iota
	write
	load
	add
	xor
	or
	and
	compareAndSwap
	persist
)

// An op is a read or a write of a span of the slot, or an atomic that gives the worker's byte of a word a new value.
type op struct {
	opKind
	span            // what it leaves in the model, if it changes anything
	buf      []byte // of a read or a write
	noResult bool   // an atomic that is posted with no place for its result
	a, b     uint64 // its operands
	old      uint64
	fenced   bool
	number   yonder.Op
	outcome  error
}

// plan makes one operation, or runs of similar ones. No two touch the same bytes, since posts have no order.
func (w *worker) plan(t *target, queued bool) (ops []op) {
	r := w.rand
	runs := 1
	off, word := r.IntN(slotSize())>>r.IntN(8), r.IntN(words)
	if queued {
		runs += r.IntN(3)
	}
	for range runs {
		v := opKind(r.IntN(2))
		count := 1
		size := 1 + r.IntN(1<<r.IntN(16))
		noResult := queued && r.IntN(2) == 0
		if r.IntN(5) < 2 {
			v = load + opKind(r.IntN(int(persist-load)))
		}
		if queued {
			count += r.IntN(1 << r.IntN(7))
		}
		if choice := r.IntN(16); choice == 0 {
			count, size = min(count, 4), 1+r.IntN(slotSize()>>r.IntN(5))
		} else if choice < 4 {
			off, size = (off+7)&^7, 8
		}
		for i := range count {
			o := op{opKind: v, fenced: i == 0 && r.IntN(4) == 0}
			if v > write {
				word = (word + 1) % words
				o.noResult = noResult && v != load && v != compareAndSwap
				w.planAtomic(t, &o, word)
			} else if n := min(size, slotSize()-off); n > 0 {
				o.span, o.buf = span{off, w.randomBytes(n)}, w.buffer[off:off+n]
				off += n + r.IntN(2)*8
				if v == write {
					copy(o.buf, o.data)
				}
			} else {
				break
			}
			ops = append(ops, o)
		}
	}
	if queued && t.kind == "file" && r.IntN(20) == 0 {
		ops = append(ops, op{opKind: persist})
	}
	return ops
}

func (w *worker) planAtomic(t *target, o *op, word int) {
	shift := 8 * w.slotIndex()
	was, next := t.atomics.known[word], byte(w.rand.Uint32())
	switch o.opKind {
	case load:
		next = was
	case add:
		o.a = (uint64(next) - uint64(was)) << shift
	case xor:
		o.a = uint64(next^was) << shift
	case or:
		o.a, next = uint64(next)<<shift, was|next
	case and:
		o.a, next = ^(uint64(^next) << shift), was&next
	case compareAndSwap:
		others := t.seen[word] &^ (0xff << shift)
		o.a, o.b = others|uint64(was)<<shift, others|uint64(next)<<shift
	}
	o.span = span{word, []byte{next}}
}

func (w *worker) address(o *op) int64 {
	if o.opKind == read || o.opKind == write {
		return w.slotAt() + int64(o.off)
	}
	return wordsAt + 8*int64(o.off)
}

func (w *worker) call(ctx context.Context, r *yonder.Remote, o *op) error {
	at := w.address(o)
	switch o.opKind {
	case read:
		o.outcome = r.Read(ctx, o.buf, at)
	case write:
		o.outcome = r.Write(ctx, o.buf, at)
	case load:
		o.old, o.outcome = r.Load(ctx, at)
	case compareAndSwap:
		o.old, o.outcome = r.CompareAndSwap(ctx, at, o.a, o.b)
	default:
		o.old, o.outcome = map[opKind]func(context.Context, int64, uint64) (uint64, error){add: r.FetchAdd, xor: r.FetchXor, or: r.FetchOr, and: r.FetchAnd}[o.opKind](ctx, at, o.a)
	}
	return o.outcome
}

func (w *worker) post(r *yonder.Remote, o *op, byRegion bool) yonder.Op {
	q := w.queue
	at := w.address(o)
	old := &o.old
	if o.noResult {
		old = nil
	}
	if o.fenced {
		q.Fence()
	}
	switch {
	case o.opKind == read && byRegion:
		return q.ReadRegion(r, at, w.local, int64(o.off), int64(len(o.buf)))
	case o.opKind == write && byRegion:
		return q.WriteRegion(r, at, w.local, int64(o.off), int64(len(o.buf)))
	case o.opKind == read:
		return q.Read(r, o.buf, at)
	case o.opKind == write:
		return q.Write(r, o.buf, at)
	case o.opKind == load:
		return q.Load(r, at, old)
	case o.opKind == compareAndSwap:
		return q.CompareAndSwap(r, at, o.a, o.b, old)
	case o.opKind == persist:
		return q.Persist(r, at, 8*words)
	}
	return map[opKind]func(*yonder.Remote, int64, uint64, *uint64) yonder.Op{add: q.FetchAdd, xor: q.FetchXor, or: q.FetchOr, and: q.FetchAnd}[o.opKind](r, at, o.a, old)
}

// reportedFailures is how many failures a wait names. Any later post may have failed too.
const reportedFailures = 32

var errUnreported = errors.New("the wait did not report this post")

func (w *worker) postAll(ctx context.Context, r *yonder.Remote, ops []op) error {
	byRegion := w.local != nil && w.rand.IntN(2) == 0
	for i := range ops {
		ops[i].number = w.post(r, &ops[i], byRegion)
	}
	// A cancellation may cut a batch in two, and the rest must go on.
	cut := len(ops)
	if w.rand.IntN(2) == 0 {
		cut = 1 + w.rand.IntN(len(ops))
	}
	return errors.Join(w.waitFor(ctx, ops[:cut]), w.waitFor(context.Background(), ops[cut:]))
}

// waitFor waits for posts, and records the outcome of each.
func (w *worker) waitFor(ctx context.Context, ops []op) error {
	if len(ops) == 0 {
		return nil
	}
	err := w.queue.WaitFor(ctx, ops[len(ops)-1].number)
	named := map[yonder.Op]error{}
	errs := []error{err}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		errs = joined.Unwrap()
	}
	for _, err := range errs {
		if failed, ok := errors.AsType[*yonder.OpError](err); ok {
			named[failed.Op] = failed
		}
	}
	for i, failures := 0, 0; i < len(ops); i++ {
		ops[i].outcome = named[ops[i].number]
		if ops[i].outcome != nil {
			failures++
		} else if failures >= reportedFailures {
			ops[i].outcome = errUnreported
		}
	}
	return err
}
