package staging

import (
	"slices"
	"sync"

	"github.com/yonder-rdma/yonder/internal/memory/device"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A transfer is a batch that is being moved. It works on a copy, since a read from a disk that is stuck may outlive the batch.
type transfer struct {
	transport.Batch
	posted *transport.Batch
	stager *Stager

	// Whatever touches the caller's memory or changes its file holds touching, and leaves out the first abandonedOps operations.
	touching     sync.RWMutex
	abandonedOps int

	mu        sync.Mutex    // for the failures
	abandoned chan struct{} // closed when all of the operations have been abandoned

	// The rest is guarded by the stager's lock.
	op, at    int // where the next chunk begins
	chunks    int // under way
	exchanges int // with the link, under way
	ended     bool
}

func newTransfer(st *Stager, b *transport.Batch) *transfer {
	return &transfer{posted: b, stager: st, abandonedOps: b.Abandoned, abandoned: make(chan struct{}), Batch: transport.Batch{
		Kind: b.Kind, Size: b.Size, Region: b.Region, Local: b.Local, Flow: b.Flow,
		Offs: slices.Clone(b.Offs), Data: slices.Clone(b.Data), Bufs: slices.Clone(b.Bufs),
	}}
}

func (t *transfer) isAbandoned() bool {
	select {
	case <-t.abandoned:
		return true
	default:
		return false
	}
}

// update runs f under the stager's lock, unless the transfer has ended. It then finishes
// the batch if nothing more can come of the transfer, and gives out the turns that are free.
func (t *transfer) update(f func()) {
	st := t.stager
	st.mu.Lock()
	defer st.mu.Unlock()
	if t.ended {
		return
	}
	f()
	if t.planned() && t.chunks == 0 || t.isAbandoned() && t.exchanges == 0 {
		t.finish()
	}
	st.dispatch()
}

// finish gives the batch back. Chunks that a disk still holds lose their turns, since the disk's own limit counts them.
func (t *transfer) finish() {
	st := t.stager
	t.ended = true
	st.count(t, -t.chunks)
	delete(st.entries, t.posted)
	t.mu.Lock()
	defer t.mu.Unlock()
	for i := range t.Offs {
		if t.Failed(i) {
			t.posted.Fail(i, t.Err)
		}
	}
	t.posted.Finished()
}

// planned reports whether nextChunk has returned the last chunk.
func (t *transfer) planned() bool { return t.op == len(t.Offs) }

// nextChunk returns the next chunk. It gives a file's whole blocks, which direct I/O can read, spans of their own.
func (t *transfer) nextChunk() *chunk {
	c := &chunk{transfer: t}
	file := t.file()
	size := 0
	for !t.planned() {
		s := span{op: t.op, at: t.at, n: min(t.Size-t.at, memops.MaxCopy), slot: size}
		if file != nil && t.Size >= device.Block {
			phase := int(file.offset(s) % device.Block)
			if phase != 0 {
				s.n = min(s.n, device.Block-phase)
			} else if s.n > device.Block {
				s.n -= s.n % device.Block
			}
			s.slot += (phase - size) & (device.Block - 1)
		}
		size = s.slot + s.n
		if size > device.StagingSize {
			break
		}
		c.spans = append(c.spans, s)
		t.at += s.n
		if t.at == t.Size {
			t.op, t.at = t.op+1, 0
		}
	}
	return c
}

// file returns the first endpoint that is on a disk, or nil.
func (t *transfer) file() *endpoint {
	src, dst := t.ends()
	for _, e := range []endpoint{src, dst} {
		if e.disk() != nil {
			return &e
		}
	}
	return nil
}

func (t *transfer) ends() (src, dst endpoint) {
	local := endpoint{transfer: t, region: t.Local, local: true}
	target := endpoint{transfer: t, region: t.stager.Region}
	if t.Kind == wire.Write {
		return local, target
	}
	return target, local
}
