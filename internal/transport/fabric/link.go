package fabric

import (
	"cmp"
	"errors"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A cancellation waits so long for the provider to finish with a buffer, before it closes the
// outlet. A device does not depend on the owner's process, and its endpoints take long to make.
const ownerWait, deviceWait = 25 * time.Millisecond, 250 * time.Millisecond

// A link performs one attachment's batches with the outlet.
type link struct {
	peer    *peer
	key     *key
	engine  transport.Link
	allows  access.Set    // of the classes that a pipe can carry
	serves  access.Set    // when it was attached
	refusal *diag.Finding // why that was nothing, which it then stays
}

func (p *peer) requires(b *transport.Batch) bool { return p.hub.node.RequireNative&b.Kind.Needs() != 0 }

// Post queues b. The next step posts it, together with whatever else has come.
func (l *link) Post(b *transport.Batch) *progress.Task {
	p := l.peer
	// No provider promises not to tear a word.
	if b.Size == 0 || !p.requires(b) && (b.Packs() || b.Kind.Base() == wire.Load) {
		return l.engine.Post(b)
	}
	p.hub.lock()
	defer p.hub.unlock()
	if p.outlet == nil && progress.Now() >= p.retryAt {
		p.mend()
	}
	if !p.requires(b) && p.serves(l.key)&b.Kind.Needs() == 0 {
		return l.engine.Post(b)
	}
	j := spareJobs.Get().(*job)
	j.Batch, j.link, j.total, b.Lane = b, l, b.Size*len(b.Offs), transport.ShortcutLane
	p.jobs[b] = j
	p.settle(j)
	return p.task
}

// Abandon returns once the provider has let go of b's buffers.
func (l *link) Abandon(b *transport.Batch, n int) transport.Fate {
	p := l.peer
	p.hub.lock()
	j := p.reclaim(b)
	if j == nil {
		passedOn := b.Lane != transport.ShortcutLane
		p.hub.unlock()
		if passedOn {
			return b.AbandonAt(l.engine, n)
		}
		return transport.Finished
	}
	defer p.hub.unlock()
	fate := transport.Detached
	switch whole := n == len(b.Offs); {
	case j.landed == j.total:
		fate = transport.Finished
	case whole && !b.Begun:
		p.dismiss(j)
		return transport.Withdrawn
	case whole:
		j.cancelled = true
	default:
		b.Release(n)
	}
	j.paused = false
	b.Cancelling.Store(false)
	p.settle(j)
	p.touch()
	return fate
}

// reclaim returns the job of a batch, paused and with none of its memory held, or nil if there is none.
func (p *peer) reclaim(b *transport.Batch) *job {
	j, h, limit := p.jobs[b], p.hub, ownerWait
	if j == nil {
		return nil
	}
	j.paused = true
	if p.methods[b.Kind.Needs()] == byDevice {
		limit = deviceWait
	}
	for began := progress.Now(); j.held > 0; {
		waited := progress.Now() - began
		if waited > min(limit, h.node.Patience()) {
			p.closeOutlet(diag.Of(errors.New("another transfer was cancelled")))
			break
		}
		h.unlock()
		if waited > time.Millisecond {
			time.Sleep(firstPause)
		}
		h.poll()
		h.lock()
	}
	return j
}

// describe turns the engine's path into the region's.
func (l *link) describe(path *diag.Path) {
	p := l.peer
	p.hub.lock()
	defer p.hub.unlock()
	serves := l.serves
	if !l.key.closed {
		serves &= p.serves(l.key)
	}
	diag.Raise(path, serves&p.methods.using(byDevice), diag.Native)
	if refusal := cmp.Or(l.refusal, l.key.refusal); refusal != nil {
		diag.Refuse(path, diag.Native.String(), *refusal)
	}
	if serves == 0 {
		return
	}
	path.Stripes = 0
	for range p.outlet.live {
		path.Stripes++
	}
	path.Stripes = max(path.Stripes, 1)
	if _, bouncing := p.troubles.Cause(localBuffers); serves&l.allows != l.allows || bouncing && serves&^p.methods.using(byDevice) != 0 {
		return // Some go through the engine.
	} else if path.Copies = 0; bouncing || serves&p.methods.using(byChunks) != 0 {
		path.Copies = 1
	}
}
