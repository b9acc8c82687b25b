package staging

import (
	"slices"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// A farBatch has the far link read or write some spans of one size in a stage.
type farBatch struct {
	transport.Batch
	task     *progress.Task
	finished atomic.Bool
}

// exchange has the far link read or write the spans in a stage, and takes them back if the job is abandoned meanwhile.
// It returns only when the link has finished with the rest, so that no write can land after the job has ended.
func (c *chunk) exchange(stage []byte, spans []span) {
	var batches []*farBatch
	landed := make(chan struct{}, len(spans))
	for len(spans) > 0 && !c.isAbandoned() {
		n := slices.IndexFunc(spans, func(s span) bool { return s.n != spans[0].n })
		if n < 0 {
			n = len(spans)
		}
		batches = append(batches, c.postFar(stage, spans[:n], landed))
		spans = spans[n:]
	}
	abandoned := c.abandoned
	for flying := len(batches); flying > 0; {
		select {
		case <-landed:
			flying--
		case <-abandoned:
			abandoned = nil
			flying -= c.abandonFar(batches)
		}
	}
}

func (c *chunk) postFar(stage []byte, spans []span, landed chan<- struct{}) *farBatch {
	b := &farBatch{Batch: transport.Batch{Kind: c.Kind, Size: spans[0].n, Region: c.Region, Flow: c.Flow}}
	for _, s := range spans {
		b.Offs = append(b.Offs, c.Offs[s.op]+uint64(s.at))
		b.Bufs = append(b.Bufs, stage[s.slot:][:s.n])
	}
	b.Finished = func() {
		for i, s := range spans {
			if b.Failed(i) {
				c.fail(s, b.Err, false)
			}
		}
		b.finished.Store(true)
		landed <- struct{}{}
	}
	b.task = c.mover.Far.Post(&b.Batch)
	b.wake()
	return b
}

// abandonFar returns how many of the batches the link has withdrawn, and so will never finish.
func (c *chunk) abandonFar(batches []*farBatch) (withdrawn int) {
	for _, b := range batches {
		if b.finished.Load() {
			continue
		}
		switch c.mover.Far.Abandon(&b.Batch, len(b.Offs)) {
		case transport.Withdrawn:
			withdrawn++
		case transport.Detached:
			b.wake()
		}
	}
	return withdrawn
}

func (b *farBatch) wake() {
	if b.task != nil {
		b.task.Wake()
	}
}
