package fabric

import (
	"cmp"
	"sync"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A job is a batch on its way through the outlet.
type job struct {
	*transport.Batch
	link *link

	total, issued, landed int // bytes, of the operations end to end
	flying                int // transfers that could still reach the owner
	held                  int // transfers with which the provider holds the caller's memory
	home                  *region.Region

	place             transport.Place[job] // in its lane
	paused, cancelled bool
	hit               *diag.Finding // why the outlet cannot finish it
	fault             bool          // its source is not there
	tries             int
}

var spareJobs = sync.Pool{New: func() any { return new(job) }}

func (j *job) lane() int {
	if j.total >= transport.AssistFrom {
		return transport.BulkLane
	}
	return transport.SmallLane
}

// suspended reports whether the job waits for an Abandon to decide what becomes of it.
func (j *job) suspended() bool { return j.paused || j.Cancelling.Load() }

// goesOn reports whether more of the job is to be posted as things stand.
func (j *job) goesOn() bool {
	return j.issued < j.total && !j.suspended() && !j.cancelled && !j.fault && j.hit == nil && j.link.peer.serves(j.link.key)&j.Kind.Needs() != 0
}

// settle decides what becomes of a job that has changed.
func (p *peer) settle(j *job) {
	switch k := j.link.key; {
	case j.goesOn():
		if !j.place.Waiting() {
			p.waiting[j.lane()].Add(j.Flow, j, &j.place)
		}
	case j.suspended() || j.flying > 0:
	case j.cancelled || j.landed == j.total:
		p.finish(j, nil)
	case j.fault:
		p.finish(j, errs.ErrStorage)
	case p.closed:
		p.finish(j, errs.ErrRevoked) // The queue knows why a session has ended, and takes this for a sign to ask.
	case k.closed || !p.requires(j.Batch):
		b, engine := j.Batch, j.link.engine
		p.dismiss(j)
		if task := engine.Post(b); task != nil {
			task.Wake()
		}
	case j.hit != nil && j.tries < transport.MaxTries:
		j.hit, j.issued, j.landed = nil, 0, 0
		j.tries++
		p.settle(j)
	case j.hit != nil || !p.mending:
		p.finish(j, errs.Errorf(errs.ErrNotNative, "it would now be emulated, which RequireNative forbids: %w", *cmp.Or(j.hit, new(p.whyNot(k)))))
	}
}

func (p *peer) settleAll() {
	for _, j := range p.jobs {
		p.settle(j)
	}
	if len(p.jobs) > 0 {
		p.touch()
	}
}

func (p *peer) finish(j *job, err error) {
	b := j.Batch
	for i := 0; err != nil && i < len(b.Offs); i++ {
		b.Fail(i, err)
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

// issue starts a transfer for each queue that waits in a lane, in turn, until the outlet is full.
func (p *peer) issue(lane int) {
	for waiting := &p.waiting[lane]; waiting.Len() > 0; {
		j := waiting.Next()
		if j.goesOn() && !p.issuePiece(j) {
			return
		}
		over := !j.goesOn()
		waiting.Pass(over)
		if over {
			p.settle(j)
		}
	}
}

// letGo notes that the provider has finished with a transfer's memory.
func (j *job) letGo(t *transfer) {
	if t.bounce.bytes == nil {
		j.held--
	}
	if j.lane() == transport.SmallLane {
		t.end.small--
	}
	j.link.key.flying--
	j.link.peer.checkKey(j.link.key)
}

var errDeclined = diag.Finding{ID: "rdma-transfer-failed", Evidence: "the owner has declined a transfer"}

func (j *job) ended(t *transfer, declined bool) {
	j.letGo(t)
	j.flying--
	if declined {
		j.hit = &errDeclined
	} else {
		j.landed += len(t.bytes)
	}
	if !declined && t.bounce.bytes != nil && j.Kind != wire.Write && !j.cancelled && !memops.Copy(j.Buffer(t.from, t.from+len(t.bytes)), t.bytes) {
		j.Fail(t.from/j.Size, errs.ErrStorage)
	}
	j.link.peer.settle(j)
}
