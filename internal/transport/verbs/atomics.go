package verbs

import (
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// guesses is how many atomics are tried at a time where each takes a guess at its word.
const guesses = 16

// atomics is a job's record of which have been applied.
//
// An adapter only adds, and compares and swaps. The other kinds guess the word,
// and swap in what they make of it. A wrong guess changes nothing and gives the next.
type atomics struct {
	done    [wire.MaxCount / 64]uint64
	guessed [guesses]uint64
	scratch uint64
}

func (a *atomics) applied(i int) bool { return a.done[i/64]>>(i%64)&1 != 0 }

// retries reports whether the job has to see one piece land before it knows the next.
func (j *job) retries() bool {
	return j.changesWords() && j.Kind.Base() != wire.Add && j.Kind.Base() != wire.CompareAndSwap
}

// addAtomics adds the next atomics of a job, and reports whether it could.
func (s *pipe) addAtomics(j *job, k wire.Key) (pc piece, ok bool) {
	first, spare := j.issued/8, s.spare()
	n := min(len(j.Offs)-first, spare, groupRequests)
	if j.retries() {
		n = min(len(j.Offs)-first, guesses)
	}
	if n < 1 || n > spare {
		return pc, false
	}
	pc = piece{job: j, from: j.issued, to: j.issued + 8*n}
	if pc.bounce, ok = s.borrow(8 * n); !ok {
		return pc, false
	}
	operands, results := wire.Words(j.Data), s.device.bytesOf(pc.bounce)
	for i := first; i < first+n; i++ {
		op, operand, swap := ibv.CompareAndSwap, uint64(0), uint64(0)
		switch j.Kind.Base() {
		case wire.Add:
			op, operand = ibv.FetchAdd, operands[i]
		case wire.CompareAndSwap:
			operand, swap = operands[2*i], operands[2*i+1]
		default:
			operand, j.scratch = j.guessed[i-first], j.guessed[i-first]
			memops.Atomic(j.Kind, &j.scratch, operands[i], 0)
			swap = j.scratch
		}
		if !j.applied(i) {
			r := s.add(op, results[8*(i-first):][:8], s.device.bouncing.LocalKey, k.Address+j.Offs[i], operand)
			r.Swap, r.AtomicKey = swap, k.Key
		}
	}
	if !j.retries() {
		j.issued = pc.to
	}
	return pc, true
}

func (j *job) landAtomics(pc *piece, olds []uint64) {
	for at, i := 0, pc.from/8; i < pc.to/8; at, i = at+1, i+1 {
		switch {
		case j.applied(i):
		case j.retries() && olds[at] != j.guessed[at]:
			j.guessed[at] = olds[at]
		default:
			j.done[i/64] |= 1 << (i % 64)
			j.landed += 8
			if len(j.Bufs) > 0 && !j.cancelled {
				copy(j.Bufs[i], wire.WordBytes(&olds[at]))
			}
		}
	}
	if j.retries() && j.landed == pc.to {
		j.issued = pc.to
	}
}
