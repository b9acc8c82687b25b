package engine

import (
	"bytes"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"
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

	assert.Equal(t, "the fate", e.Abandon(cancelled, 1), transport.Withdrawn)
	assert.Equal(t, "Cancelling", cancelled.Cancelling.Load(), false)
	assert.Equal(t, "tasks woken", e.workers.Runnable(), 1)
	e.runUntilAsleep()
	want := request(wire.Ping, 0, 0, nil, 2)
	if got := e.streams[transport.SmallLane].output(); !bytes.Equal(got, want) {
		t.Errorf("the lane has sent %x, want %x", got, want)
	}
}

func TestAnAbandonedWriteGoesOnFromAnyByteWithACopyOfItsSources(t *testing.T) {
	const size = 20
	payload := counting(1, 2*size)
	want := request(wire.Write, size, 0, payload, 0, 0)
	for sent := 1; sent < len(want); sent++ {
		e := newManualEngine(sent)
		sources := bytes.Clone(payload)
		b := &transport.Batch{Kind: wire.Write, Size: size, Offs: make([]uint64, 2), Bufs: [][]byte{sources[:size], sources[size:]}, Finished: func() {}}
		e.Post(b).StepOnce()
		e.Abandon(b, 2)
		clear(sources)
		e.requester(transport.SmallLane).task.Wake()
		e.run(t)
		if got := e.streams[transport.SmallLane].output(); !bytes.Equal(got, want) {
			t.Fatalf("abandoned after %d bytes, the request is %x, want %x", sent, got, want)
		}
	}
}
