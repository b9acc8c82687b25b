package engine_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

func TestPersistsThatAnOwnerWouldRefuseWait(t *testing.T) {
	const limit, request = 8192, wire.MinRequest + wire.PersistSize
	o, theirs, mine := startWithAllPipes(t)
	var finished atomic.Int32
	batches := make([]*transport.Batch, limit+3)
	for i := range batches {
		batches[i] = &transport.Batch{Kind: wire.Persist, Size: 8, Region: 1, Offs: []uint64{uint64(i)}, Data: wire.Bytes([]uint64{8})}
		batches[i].Finished = func() { finished.Add(1) }
		if task := o.Post(batches[i]); task != nil {
			task.Wake()
		}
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
	if fate := o.Abandon(batches[limit], 1); fate != transport.Withdrawn {
		t.Fatalf("the first beyond the limit has the fate %d", fate)
	}
	theirs.ask(t, wire.Frame{Kind: wire.Persisted, Count: 1, Size: 8}, []uint64{id}, make([]byte, 8))
	if off := wire.Words(mine.take(t, request))[2]; off != limit+1 {
		t.Fatalf("Persist %d took the room", off)
	}
	o.Close(errs.ErrPeerLost)
	for deadline := time.Now().Add(patience); finished.Load() != limit+2; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d have finished", finished.Load())
		}
	}
}
