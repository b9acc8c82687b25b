package engine

import (
	"bytes"
	"slices"
	"testing"

	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

func (e *manualEngine) runUntilAsleep() {
	for e.workers.Runnable() > 0 {
		e.workers.Turn(0)
	}
}

func TestAbandoningACancelledBatchWakesOnlyItsLane(t *testing.T) {
	e := newManualEngine(1000)
	defer e.run(t)
	cancelled := &transport.Batch{Kind: wire.Ping, Offs: []uint64{1}}
	cancelled.Cancelling.Store(true)
	e.Post(cancelled)
	e.Post(&transport.Batch{Kind: wire.Ping, Offs: []uint64{2}, Finished: func() {}}).Wake()
	e.runUntilAsleep()

	if fate := e.Abandon(cancelled, 1); fate != transport.Withdrawn || cancelled.Cancelling.Load() {
		t.Errorf("the fate is %d, and Cancelling is %t", fate, cancelled.Cancelling.Load())
	}
	if woken := e.workers.Runnable(); woken != 1 {
		t.Errorf("%d tasks were woken, want 1", woken)
	}
	e.runUntilAsleep()
	want := append(wire.Frame{Kind: wire.Ping, Count: 1}.Append(nil), wire.Bytes([]uint64{2})...)
	if got := e.streams[transport.SmallLane].out; !bytes.Equal(got, want) {
		t.Errorf("the lane has sent %x, want %x", got, want)
	}
}

func TestAnAbandonedWriteGoesOnFromAnyByteWithACopyOfItsSources(t *testing.T) {
	const size = 20
	payload := counting(1, 2*size)
	header := wire.Frame{Kind: wire.Write, Count: 2, Size: size}
	want := slices.Concat(header.Append(nil), make([]byte, 16), payload)
	for sent := 1; sent < len(want); sent++ {
		e := newManualEngine(sent)
		sources := bytes.Clone(payload)
		b := &transport.Batch{Kind: wire.Write, Size: size, Offs: make([]uint64, 2), Bufs: [][]byte{sources[:size], sources[size:]}, Finished: func() {}}
		e.Post(b).Nudge()
		e.Abandon(b, 2)
		clear(sources)
		e.requester(transport.SmallLane).task.Wake()
		e.run(t)
		if got := e.streams[transport.SmallLane].out; !bytes.Equal(got, want) {
			t.Fatalf("abandoned after %d bytes, the request is %x, want %x", sent, got, want)
		}
	}
}
