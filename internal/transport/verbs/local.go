package verbs

import (
	"time"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
)

// localBuffers is what is refused when the caller's memory has to be bounced.
const localBuffers = "pinning local buffers"

// A local is a region that is registered for this end's own transfers. Peers
// never get its key, so a transfer can keep it after the region has closed.
type local struct {
	*ibv.MR           // nil until it is registered
	device            *device
	unpinned, refusal *diag.Finding // as expose has them
	users             int           // the pieces, the region while it is open, and the registering
}

// local returns a region's registration for the caller to release, or why there is
// none. A large one takes seconds, so the first transfers go ahead without it.
func (d *device) local(r *region.Region) (*local, *diag.Finding) {
	d.mu.Lock()
	defer d.mu.Unlock()
	l := d.locals[r]
	switch {
	case l != nil && l.MR != nil:
		l.users++
		return l, nil
	case l != nil:
		return nil, l.refusal
	case r.Borrow(d):
		l = &local{device: d, users: 2}
		d.locals[r] = l
		d.running.Go(func() { l.register(r) })
	}
	return nil, nil
}

func (l *local) register(r *region.Region) {
	d := l.device
	defer l.release()
	if _, open := r.Pin(); !open {
		return
	}
	defer r.Unpin()
	mr, unpinned, refusal := d.expose(r, d.sink())
	d.mu.Lock()
	defer d.mu.Unlock()
	l.MR, l.unpinned, l.refusal = mr, unpinned, refusal
}

func (l *local) release() {
	l.device.mu.Lock()
	l.users--
	last := l.users == 0 && l.MR != nil
	l.device.mu.Unlock()
	if last {
		l.Close()
	}
}

// Evict lets go of a region that is closing.
func (d *device) Evict(r *region.Region) {
	d.mu.Lock()
	l := d.locals[r]
	delete(d.locals, r)
	d.mu.Unlock()
	l.release()
}

// A setback is a registration that failed for a reason that will last a while.
type setback struct {
	diag.Finding
	until time.Duration
}

// registerOnce registers a buffer for one piece. Nothing is cached, since Go frees memory unseen.
func (d *device) registerOnce(b []byte, sink bool) (*ibv.MR, *diag.Finding) {
	if s := d.setback.Load(); s != nil && progress.Now() < s.until {
		return nil, &s.Finding
	}
	var access ibv.Access
	if sink {
		access = d.sink()
	}
	mr, err := d.register(b, access)
	if err == nil {
		return mr, nil
	}
	s := &setback{d.explainPinning(len(b), err), progress.Now() + time.Second}
	d.setback.Store(s)
	return nil, &s.Finding
}
