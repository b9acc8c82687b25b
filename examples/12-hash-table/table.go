package main

import (
	"context"
	"errors"
	"math/bits"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/job"
)

// A table maps keys other than 0 to values. Each slot holds a key and its value. If a key's slot is taken, the key
// tries the next slot at the same rank. A value is stored after its key, so a lookup during the insert may see 0.
type table struct {
	job          *job.Job
	space        *job.Space
	queue        *yonder.Queue
	ranks, slots uint64
}

const (
	slotSize = 16
	window   = 1024 // how many keys are probed in one round trip
)

var errFull = errors.New("a rank's part of the table is full")

func newTable(ctx context.Context, j *job.Job, slots uint64) (*table, error) {
	space, err := j.Alloc(ctx, int64(slots*slotSize), yonder.Read|yonder.Atomic)
	return &table{j, space, j.Node().NewQueue(), uint64(j.Size()), slots}, err
}

// A probe is the search for one key. It holds the slot that is being tried, and what was found there.
type probe struct {
	index      int
	part       *yonder.Remote
	off        int64
	key, value uint64
}

// search works through the keys a window at a time. In each round trip, try posts the operations for
// every unfinished probe. Then settle reports whether the probe is finished; if not, it moves to the next slot.
func (t *table) search(ctx context.Context, keys []uint64, try func(*probe), settle func(*probe) bool) error {
	probes := make([]probe, 0, window)
	for from := 0; from < len(keys); from += window {
		for i := from; i < min(from+window, len(keys)); i++ {
			rank, rest := bits.Mul64(keys[i]*0x9e3779b97f4a7c15, t.ranks)
			slot, _ := bits.Mul64(rest, t.slots)
			probes = append(probes, probe{index: i, part: t.space.At(int(rank)), off: int64(slot * slotSize)})
		}
		for round := uint64(0); len(probes) > 0; round++ {
			if round == t.slots {
				return errors.Join(errFull, t.wait(ctx))
			}
			for i := range probes {
				try(&probes[i])
			}
			if err := t.wait(ctx); err != nil {
				return err
			}
			rest := probes[:0]
			for i := range probes {
				if p := &probes[i]; !settle(p) {
					p.off = (p.off + slotSize) % p.part.Size()
					rest = append(rest, *p)
				}
			}
			probes = rest
		}
	}
	return t.wait(ctx)
}

// wait waits for the queue. If a peer is lost, it waits for the job to fail too. The job's
// error names the rank that failed first, and the others hear of it before this rank exits.
func (t *table) wait(ctx context.Context) error {
	err := t.queue.Wait(ctx)
	if errors.Is(err, yonder.ErrPeerLost) {
		<-t.job.Done()
		return t.job.Err()
	}
	return err
}

// insert claims a slot for each key with CompareAndSwap, and then stores the value.
func (t *table) insert(ctx context.Context, keys, values []uint64) error {
	try := func(p *probe) {
		t.queue.CompareAndSwap(p.part, p.off, 0, keys[p.index], &p.key)
	}
	settle := func(p *probe) bool {
		claimed := p.key == 0 || p.key == keys[p.index]
		if claimed {
			t.queue.Store(p.part, p.off+8, values[p.index]) // This travels with the next round.
		}
		return claimed
	}
	return t.search(ctx, keys, try, settle)
}

// lookUp returns the keys' values, with 0 for a key that is absent.
func (t *table) lookUp(ctx context.Context, keys []uint64) ([]uint64, error) {
	values := make([]uint64, len(keys))
	try := func(p *probe) {
		t.queue.Load(p.part, p.off, &p.key)
		t.queue.Load(p.part, p.off+8, &p.value)
	}
	settle := func(p *probe) bool {
		if p.key == keys[p.index] {
			values[p.index] = p.value
		}
		return p.key == 0 || p.key == keys[p.index]
	}
	return values, t.search(ctx, keys, try, settle)
}
