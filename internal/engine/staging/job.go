package staging

import (
	"slices"
	"sync"

	"github.com/yonder-rdma/yonder/internal/memory/device"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A job is a batch that is being moved. It works on a copy, since a read from a disk that is stuck may outlive the batch.
type job struct {
	transport.Batch
	posted *transport.Batch
	mover  *Mover

	// Whatever touches the caller's memory or changes its file holds touching, and leaves out the first cut operations.
	touching sync.RWMutex
	cut      int

	mu        sync.Mutex    // for the failures
	abandoned chan struct{} // closed when all of the operations have been

	// The rest is guarded by the mover's lock.
	op, at    int // where the next chunk begins
	chunks    int // under way
	exchanges int // with the far link, under way
	ended     bool
}

func newJob(m *Mover, b *transport.Batch) *job {
	return &job{posted: b, mover: m, cut: b.Cut, abandoned: make(chan struct{}), Batch: transport.Batch{
		Kind: b.Kind, Size: b.Size, Region: b.Region, Local: b.Local, Flow: b.Flow,
		Offs: slices.Clone(b.Offs), Data: slices.Clone(b.Data), Bufs: slices.Clone(b.Bufs),
	}}
}

func (j *job) isAbandoned() bool {
	select {
	case <-j.abandoned:
		return true
	default:
		return false
	}
}

// change runs f under the mover's lock, unless the job has ended. It then finishes
// the batch if nothing more can come of the job, and gives out the turns that are free.
func (j *job) change(f func()) {
	m := j.mover
	m.mu.Lock()
	defer m.mu.Unlock()
	if j.ended {
		return
	}
	f()
	if j.planned() && j.chunks == 0 || j.isAbandoned() && j.exchanges == 0 {
		j.finish()
	}
	m.dispatch()
}

// finish gives the batch back. Chunks that a disk still holds lose their turns, since the disk's own limit counts them.
func (j *job) finish() {
	m := j.mover
	j.ended = true
	m.count(j, -j.chunks)
	delete(m.entries, j.posted)
	j.mu.Lock()
	defer j.mu.Unlock()
	for i := range j.Offs {
		if j.Failed(i) {
			j.posted.Fail(i, j.Err)
		}
	}
	j.posted.Finished()
}

// planned reports whether nextChunk has returned the last chunk.
func (j *job) planned() bool { return j.op == len(j.Offs) }

// nextChunk cuts the operations so that a file's whole blocks are apart from its heads and tails.
func (j *job) nextChunk() *chunk {
	c, file, size := &chunk{job: j}, j.file(), 0
	for !j.planned() {
		s := span{op: j.op, at: j.at, n: min(j.Size-j.at, memops.Piece), slot: size}
		if file != nil && j.Size >= device.Block {
			phase := int(file.offset(s) % device.Block)
			if phase != 0 {
				s.n = min(s.n, device.Block-phase)
			} else if s.n > device.Block {
				s.n -= s.n % device.Block
			}
			s.slot += (phase - size) & (device.Block - 1)
		}
		size = s.slot + s.n
		if size > device.StageSize {
			break
		}
		c.spans = append(c.spans, s)
		j.at += s.n
		if j.at == j.Size {
			j.op, j.at = j.op+1, 0
		}
	}
	return c
}

func (j *job) file() *end {
	for _, e := range j.ends() {
		if e.disk() != nil {
			return &e
		}
	}
	return nil
}

// ends returns the source and the destination.
func (j *job) ends() [2]end {
	local, target := end{job: j, region: j.Local, local: true}, end{job: j, region: j.mover.Near}
	if j.Kind == wire.Write {
		return [2]end{local, target}
	}
	return [2]end{target, local}
}
