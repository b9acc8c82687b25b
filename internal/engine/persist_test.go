package engine

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/transport/direct"
	"github.com/yonder-rdma/yonder/internal/wire"
)

func TestAPromiseAndItsOutcomeMayComeInEitherOrder(t *testing.T) {
	for _, steps := range [][]string{{"promise", "outcome"}, {"outcome", "promise"}, {"promise", "close"}, {"outcome", "close"}} {
		o, theirs, mine := startOnPipes(t, transport.SmallLane)
		finished := make(chan error, 1)
		b := &transport.Batch{Kind: wire.Persist, Size: 8, Region: 1, Offs: []uint64{0}, Data: wire.Bytes([]uint64{8})}
		b.Finished = func() { finished <- b.Err }
		o.Post(b).Wake()
		id := wire.Words(mine.take(t, wire.MinRequest+wire.PersistSize))[4]
		want := error(syscall.EIO)
		for _, step := range steps {
			if len(finished) > 0 {
				t.Fatalf("%v: it finished before %s", steps, step)
			}
			var outcome wire.Outcome
			trailer := wire.Trailer(outcome[:wire.TrailerSize(1)])
			switch step {
			case "promise":
				trailer.Fail(0, wire.Flushing)
				mine.send(trailer)
				assert.Eventually(t, "the promise has arrived", func() bool {
					lane := o.Waiting(transport.SmallLane)
					return lane.Replied > 0 && !lane.Awaited
				})
			case "outcome":
				trailer.Fail(0, wire.Storage)
				trailer.SetErrno(syscall.EIO)
				for _, id := range []uint64{id + 1, id} {
					theirs.ask(t, wire.Frame{Kind: wire.Persisted, Count: 1, Size: 8}, []uint64{id}, outcome[:])
				}
			case "close":
				want = errs.ErrPeerLost
				o.Close(want)
			}
		}
		assert.ErrorIs(t, <-finished, want)
	}
}

func TestPersistsThatAnOwnerWouldRefuseWait(t *testing.T) {
	const limit, request = 8192, wire.MinRequest + wire.PersistSize
	o, theirs, mine := startOnPipes(t, transport.SmallLane)
	var finished atomic.Int32
	batches := make([]*transport.Batch, limit+3)
	for i := range batches {
		batches[i] = &transport.Batch{Kind: wire.Persist, Size: 8, Region: 1, Offs: []uint64{uint64(i)}, Data: wire.Bytes([]uint64{8})}
		batches[i].Finished = func() { finished.Add(1) }
		o.Post(batches[i]).Wake()
	}
	flushing := wire.OutcomeOf(wire.Flushing)
	var id uint64
	for range limit / 512 {
		sent := wire.Words(mine.take(t, 512*request))
		id = sent[len(sent)-1]
		for range 512 {
			mine.send(flushing[:wire.TrailerSize(1)])
		}
	}
	assert.Equal(t, "the fate of the first beyond the limit", o.Abandon(batches[limit], 1), transport.Withdrawn)
	theirs.ask(t, wire.Frame{Kind: wire.Persisted, Count: 1, Size: 8}, []uint64{id}, make([]byte, 8))
	assert.Equal(t, "the Persist that takes the room", wire.Words(mine.take(t, request))[2], limit+1)
	o.Close(errs.ErrPeerLost)
	assert.Eventually(t, "all the others have finished", func() bool { return finished.Load() == limit+2 })
}

func TestWhatTheCPUStoresForAPeerIsWrittenThroughBeforeItIsComplete(t *testing.T) {
	o, p, _ := startOnPipes(t, transport.SmallLane)
	var mu sync.Mutex
	m, medium := memory.Borrow(make([]byte, 1<<20)), make([]byte, 1<<20)
	m.WriteThrough = func(b []byte) bool {
		mu.Lock()
		defer mu.Unlock()
		copy(medium[cap(m.Bytes)-cap(b):], b)
		return true
	}
	r := o.add(t, 1, m, access.All)
	offs, fill := []uint64{64, 500 << 10}, byte(0)
	for _, f := range []wire.Frame{{Kind: wire.Write, Size: 8}, {Kind: wire.Write, Size: 100 << 10}, {Kind: wire.Add, Size: 8}} {
		for _, own := range []bool{false, true} {
			f.Count, f.Region, fill = len(offs), 1, fill+1
			payload, before := bytes.Repeat([]byte{fill}, f.Sends()), bytes.Clone(medium)
			b := &transport.Batch{Kind: f.Kind, Size: f.Size, Offs: offs, Data: payload, Finished: func() {}}
			if f.Size > transport.MaxPacked {
				b.Data, b.Bufs = nil, slices.Collect(slices.Chunk(payload, f.Size))
			}
			if own {
				direct.ToRegion(r).Post(b)
			} else {
				p.ask(t, f, offs, payload)
			}
			mu.Lock()
			if bytes.Equal(medium, before) || !bytes.Equal(medium, m.Bytes) {
				t.Errorf("%+v, by the owner: %v: some of it is only in the cache", f, own)
			}
			mu.Unlock()
		}
	}
}
