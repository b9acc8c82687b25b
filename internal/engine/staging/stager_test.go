package staging

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/device"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A heldLink finishes a batch only when the test says so. It has sent the first few, and can withdraw the others.
type heldLink struct {
	mu   sync.Mutex
	held []*transport.Batch
	sent int
}

func (l *heldLink) Post(b *transport.Batch) *progress.Task {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = append(l.held, b)
	return nil
}

func (l *heldLink) Abandon(b *transport.Batch, _ int) transport.AbandonResult {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(l.held, b)
	if i < l.sent {
		return transport.Detached
	}
	l.held = slices.Delete(l.held, i, i+1)
	return transport.Withdrawn
}

// settled returns what the link holds once the stager can do no more.
func (l *heldLink) settled() []*transport.Batch {
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.held)
}

func (l *heldLink) finishOldest() *transport.Batch {
	synctest.Wait()
	l.mu.Lock()
	defer l.mu.Unlock()
	b := l.held[0]
	l.held = l.held[1:]
	b.Finished()
	return b
}

func (l *heldLink) finishAll() {
	for len(l.settled()) > 0 {
		l.finishOldest()
	}
}

// A hostGPU lends stages, and its memory is the host's.
type hostGPU struct{ device.GPU }

func (hostGPU) StagingBuffer() (device.StagingBuffer, error) {
	return hostBuffers.Get().(*hostBuffer), nil
}

// A rig writes from a hostGPU through a stager to a heldLink.
type rig struct {
	Stager
	heldLink *heldLink
	local    *region.Region
	finished atomic.Int32
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	mem := &memory.Memory{Bytes: make([]byte, 2*depth*memops.MaxCopy), GPU: hostGPU{}}
	synctest.Test(t, func(t *testing.T) {
		r := &rig{heldLink: &heldLink{}, local: &region.Region{Memory: mem, Bytes: mem.Bytes}}
		r.Link = r.heldLink
		defer r.heldLink.finishAll()
		test(t, r)
	})
}

func (r *rig) write(flow uint64, size int, offs ...uint64) *transport.Batch {
	b := &transport.Batch{Kind: wire.Write, Size: size, Offs: offs, Local: r.local, Flow: flow}
	for range offs {
		b.Bufs = append(b.Bufs, r.local.Bytes[:size])
	}
	b.Finished = func() { r.finished.Add(1) }
	r.Post(b)
	return b
}

func TestAnAbandonedBatchIsFinishedOnlyOnceWhatWasSentIsAnswered(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		link := r.heldLink
		link.sent = 2
		b := r.write(1, len(r.local.Bytes), 0)
		assert.Equal(t, "chunks at the link", len(link.settled()), depth)
		assert.Equal(t, "the fate", r.Abandon(b, 1), transport.Detached)
		assert.Equal(t, "chunks left at the link", len(link.settled()), 2)
		link.finishOldest()
		assert.Equal(t, "chunks left at the link", len(link.settled()), 1)
		assert.Equal(t, "finished while a write could land", r.finished.Load(), 0)
		link.finishAll()
		assert.Equal(t, "finished", r.finished.Load(), 1)
		assert.Equal(t, "the fate afterwards", r.Abandon(b, 1), transport.Finished)
		r.write(1, len(r.local.Bytes), 0)
		assert.Equal(t, "chunks of the next batch", len(link.settled()), depth)
	})
}

func TestQueuesTakeTurnsAtAStager(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		link := r.heldLink
		for range 10 * depth {
			r.write(1, 8, 0)
		}
		link.settled()
		for range 10 * depth {
			r.write(2, 8, 0)
		}
		held := link.settled()
		assert.Equal(t, "chunks at the link", len(held), depth+1)
		assert.Equal(t, "the flow of the newest", held[depth].Flow, 2)
		for range 2 * depth {
			link.finishOldest()
		}
		second := 0
		for range depth {
			second += int(link.finishOldest().Flow) - 1
		}
		assert.Equal(t, "the second queue's share", second, depth/2)
		for flow := range uint64(10 * depth) {
			r.write(3+flow, 8, 0)
		}
		assert.Equal(t, "chunks of many queues", len(link.settled()), maxDepth)
		link.finishAll()
		assert.Equal(t, "finished", r.finished.Load(), 30*depth)
	})
}

func TestABatchThatWaitsHasNoGoroutineAndCanBeWithdrawn(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		const posts = 1000
		link, before := r.heldLink, runtime.NumGoroutine()
		for range posts {
			r.write(1, 8, 0)
		}
		whole, part := r.write(1, 8, 8), r.write(1, 8, 16, 24)
		link.settled()
		if n := runtime.NumGoroutine() - before; n > maxDepth {
			t.Fatalf("there are %d more goroutines", n)
		}
		assert.Equal(t, "the fate of a whole batch", r.Abandon(whole, 1), transport.Withdrawn)
		assert.Equal(t, "the fate of a part", r.Abandon(part, 1), transport.Detached)
		var written []uint64
		for len(link.settled()) > 0 {
			written = append(written, link.finishOldest().Offs...)
		}
		assert.Equal(t, "writes", len(written), posts+1)
		assert.Equal(t, "the highest offset", slices.Max(written), 24)
		assert.Equal(t, "finished", r.finished.Load(), posts+1)
	})
}
