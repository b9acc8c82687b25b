package stage

import (
	"slices"
	"sync"

	"github.com/yonder-rdma/yonder/internal/memory"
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

	mu        sync.Mutex // for the failures too
	turns     int        // of the mover's, which its chunks have
	exchanges int        // with the far link, under way
	unwanted  bool       // all of it has been moved or abandoned
	ended     bool
	end       chan struct{}
}

func newJob(m *Mover, b *transport.Batch) *job {
	return &job{posted: b, mover: m, cut: b.Cut, end: make(chan struct{}), Batch: transport.Batch{
		Kind: b.Kind, Size: b.Size, Region: b.Region, Local: b.Local,
		Offs: slices.Clone(b.Offs), Data: slices.Clone(b.Data), Bufs: slices.Clone(b.Bufs),
	}}
}

func (j *job) run() {
	var moving sync.WaitGroup
	disk := j.ends()[0].disk() // Its own limit counts the reads that are stuck.
	j.plan(func(c chunk, last bool) bool {
		if !j.take(j.mover.turns) {
			return false
		}
		j.change(func() { j.turns++ })
		if c.read = func() {}; disk != nil {
			if !j.take(disk.Turns) {
				return false
			}
			c.read = sync.OnceFunc(func() { <-disk.Turns })
		}
		move := func() {
			c.move()
			c.read()
			j.change(func() { j.turns-- })
		}
		if last {
			move()
		} else {
			moving.Go(move)
		}
		return true
	})
	moving.Wait()
	j.change(func() { j.unwanted = true })
}

func (j *job) take(turns chan struct{}) bool {
	select {
	case turns <- struct{}{}:
		return true
	case <-j.end:
		return false
	}
}

// change runs f under the lock, and finishes the batch once nothing more can come of the job.
func (j *job) change(f func()) {
	j.mu.Lock()
	defer j.mu.Unlock()
	m, had := j.mover, j.turns
	if f(); !j.ended && j.unwanted && j.exchanges == 0 {
		for i := range j.Offs {
			if j.Failed(i) {
				j.posted.Fail(i, j.Err)
			}
		}
		m.mu.Lock()
		delete(m.jobs, j.posted)
		j.posted.Finished()
		m.mu.Unlock()
		j.ended = true
		close(j.end)
	}
	if j.ended {
		had, j.turns = max(had, j.turns), 0
	}
	for ; had > j.turns; had-- {
		<-m.turns
	}
}

// plan cuts the operations so that a file's whole blocks are apart from its heads and tails.
func (j *job) plan(each func(c chunk, last bool) (more bool)) {
	c, file := chunk{job: j}, j.file()
	for op := range j.Offs {
		for at := 0; at == 0 || at < j.Size; {
			s := span{op: op, at: at, n: min(j.Size-at, memory.Piece)}
			phase := 0
			if file != nil && j.Size >= memory.Block {
				if phase = int(file.offset(s) % memory.Block); phase != 0 {
					s.n = min(s.n, memory.Block-phase)
				} else if s.n > memory.Block {
					s.n -= s.n % memory.Block
				}
				c.size += (phase - c.size) & (memory.Block - 1)
			}
			if c.size+s.n > memory.StageSize {
				if !each(c, false) {
					return
				}
				c = chunk{job: j, size: phase}
			}
			s.slot = c.size
			c.spans, c.size, at = append(c.spans, s), c.size+s.n, at+max(s.n, 1)
		}
	}
	each(c, true)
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
