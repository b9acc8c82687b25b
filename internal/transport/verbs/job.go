package verbs

import (
	"cmp"
	"errors"
	"sync"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A job takes the bulk pipes from either of these.
const bulkOps, bulkBytes = 16, 32 << 10

// A job is a batch on its way through the adapter. It is guarded by its peer's lock.
type job struct {
	*transport.Batch
	link *link
	key  *key

	total, issued, landed int // bytes, of the operations end to end
	flying                int // pieces that could still reach the owner
	held                  int // pieces with which the adapter holds the caller's memory
	home                  *region.Region
	atomics

	place             transport.Place[job] // in its lane
	paused, cancelled bool
	hit               *diag.Finding // why a pipe failed under it
	fault             bool          // its source is not there
	tries             int
}

var spareJobs = sync.Pool{New: func() any { return new(job) }}

func (j *job) lane() int { return cost(len(j.Offs) > bulkOps || j.total >= bulkBytes) }

func (j *job) changesWords() bool { return j.Kind.IsAtomic() && j.Kind.Mutates() }

// suspended reports whether the job waits for an Abandon to decide what becomes of it.
func (j *job) suspended() bool { return j.paused || j.Cancelling.Load() }

// stopped reports whether nothing more of the job is to be posted as things stand.
func (j *job) stopped() bool {
	return j.suspended() || j.cancelled || j.fault || j.hit != nil || j.key.closed
}

// settle decides what becomes of a job that has changed.
func (p *peer) settle(j *job) {
	class := j.Kind.Needs()
	required, served := p.required&class != 0, p.serves(j.key)&class != 0
	switch closed := p.ctx.Err() != nil; {
	case j.suspended():
	case j.flying > 0:
		if !j.stopped() && served && !j.retries() && j.issued < j.total {
			p.await(j)
		}
	case j.cancelled || j.landed == j.total && (j.total > 0 || !j.key.closed):
		p.finish(j, nil)
	case j.fault:
		p.finish(j, errs.ErrStorage)
	case j.key.closed || closed:
		// The queue knows why a session has ended, and takes this for a sign to ask.
		p.finish(j, errs.ErrRevoked)
	case j.hit != nil && j.changesWords():
		p.finish(j, *j.hit)
	case j.hit != nil && required && j.tries < transport.MaxTries:
		j.hit, j.issued, j.landed = nil, 0, 0
		j.tries++
		j.skipCut()
		p.settle(j)
	case j.hit == nil && (served || required && p.mended != nil):
		p.await(j)
	case required:
		p.finish(j, errs.Errorf(errs.ErrNotNative, "it would now be emulated, which RequireNative forbids: %w", *cmp.Or(j.hit, new(p.whyNot(j.key)))))
	case j.landed > 0 && j.changesWords():
		p.finish(j, p.whyNot(j.key)) // The engine would repeat those that are done.
	default:
		b, engine := j.Batch, j.link.engine
		b.Begun = b.Begun && !j.changesWords() // Wrong guesses have changed nothing.
		p.dismiss(j)
		if task := engine.Post(b); task != nil {
			task.Wake()
		}
	}
}

// whyNot gives the reason that the adapter does not serve a region.
func (p *peer) whyNot(k *key) diag.Finding {
	if p.gaveUp != nil {
		return *p.gaveUp
	}
	for s := range p.live {
		if refusal := k.byDevice[s.there.Device].Refusal; refusal != nil {
			return *refusal
		}
	}
	for _, cause := range p.troubles.All {
		return cause
	}
	return diag.Of(errors.New("no queue pair reaches the region"))
}

func (p *peer) await(j *job) {
	if !j.place.Waiting() {
		p.waiting[j.lane()].Add(j.Flow, j, &j.place)
	}
}

// finish ends a job, and fails with err what has not been done.
func (p *peer) finish(j *job, err error) {
	b := j.Batch
	if j.changesWords() {
		b.Begun = j.hit != nil // Otherwise it is known which of them have been applied.
	}
	for i := 0; err != nil && i < len(b.Offs); i++ {
		if !j.applied(i) {
			b.Fail(i, err)
		}
	}
	if j.onGPU() && j.Kind == wire.Read {
		j.Local.Memory.GPU.Flush()
	}
	p.dismiss(j)
	p.moved |= progress.Moved
	b.Finished()
}

func (p *peer) dismiss(j *job) {
	p.waiting[j.lane()].Remove(&j.place)
	delete(p.jobs, j.Batch)
	*j = job{}
	spareJobs.Put(j)
}
