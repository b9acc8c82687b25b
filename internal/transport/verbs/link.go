package verbs

import (
	"context"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A link performs one attachment's batches with the adapter.
type link struct {
	peer     *peer
	key      *key
	engine   transport.Link
	serves   access.Set
	persists bool
}

// prefersEngine reports whether the engine is the better way for b, and is allowed.
func (l *link) prefersEngine(b *transport.Batch) bool {
	if l.peer.required&b.Kind.Needs() != 0 {
		return false
	}
	if b.Kind.Base() == wire.Load { // The kernel's copy, which is all that a software device makes, may tear a word.
		return l.key.software
	}
	return b.Packs()
}

// Post queues b. The next step posts it, together with whatever else has come.
func (l *link) Post(b *transport.Batch) *progress.Task {
	p := l.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	if b.Kind == wire.Persist {
		return l.persist(b)
	}
	if class := b.Kind.Needs(); !l.key.closed && (l.prefersEngine(b) || p.required&class == 0 && p.serves(l.key)&class == 0) {
		return l.engine.Post(b)
	}
	j := spareJobs.Get().(*job)
	j.Batch, j.link, j.key, j.total, b.Lane = b, l, l.key, b.Size*len(b.Offs), transport.ShortcutLane
	p.jobs[b] = j
	p.settle(j)
	return p.task
}

// persist has nothing left to do while the keys hold: a write is complete only once a read has followed it.
func (l *link) persist(b *transport.Batch) *progress.Task {
	if !l.peer.persists(l.key) {
		b.Lane = transport.SmallLane
		return l.engine.Post(b)
	}
	b.Lane = transport.ShortcutLane
	b.Finished()
	return nil
}

// Abandon waits until the adapter has finished with b's buffers, or its pipe has been torn down for stalling.
func (l *link) Abandon(b *transport.Batch, n int) transport.Fate {
	fate, passedOn := l.abandon(b, n)
	if passedOn {
		return b.AbandonAt(l.engine, n)
	}
	return fate
}

func (l *link) abandon(b *transport.Batch, n int) (fate transport.Fate, passedOn bool) {
	p := l.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	j := p.jobs[b]
	if j != nil && j.held > 0 {
		j.paused = true
		p.mu.Unlock()
		await(context.Background(), p.pollAll, func() bool {
			p.mu.Lock()
			defer p.mu.Unlock()
			return p.jobs[b] != j || j.held == 0
		})
		p.mu.Lock()
		j = p.jobs[b]
	}
	switch {
	case j == nil:
		return transport.Finished, b.Lane != transport.ShortcutLane
	case j.landed == j.total:
		fate = transport.Finished
	case n == len(b.Offs) && !b.Begun:
		p.dismiss(j)
		return transport.Withdrawn, false
	case n == len(b.Offs):
		fate, j.cancelled = transport.Detached, true
	case j.onGPU():
		fate, b.Cut = transport.Detached, n
		j.skipCut()
	default:
		fate = transport.Detached
		b.Release(n)
	}
	j.paused = false
	b.Cancelling.Store(false)
	p.settle(j)
	p.pump()
	return fate, false
}

// describe turns the engine's path into the region's.
func (l *link) describe(path *diag.Path) {
	p := l.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	serves := l.serves & p.serves(l.key)
	if l.key.closed {
		serves = l.serves
	}
	diag.Raise(path, serves, diag.Native)
	if serves&(access.Read|access.Write) != 0 {
		path.Copies = 0
		if _, bouncing := p.troubles.Cause(localBuffers); bouncing {
			path.Copies = 1
		}
	}
	if l.persists && p.persists(l.key) {
		path.Persist = diag.ReadAfterWrite
	}
	for s := range p.live {
		// A rail that lacks what another serves is no news.
		k := l.key.byDevice[s.there.Device]
		if k.Refusal != nil && (serves != access.All || k.Serves == 0) {
			diag.Refuse(path, diag.Native.String(), *k.Refusal)
		} else if k.Serves&^serves&access.Atomic != 0 && s.runs()&access.Atomic == 0 {
			diag.Refuse(path, diag.Native.String(), s.device.noAtomics())
		}
		if k.Cached != nil {
			diag.Refuse(path, diag.ReadAfterWrite, *k.Cached)
		}
		lesser := "pinning"
		if path.GPU != "" && serves&k.Serves&access.Read != 0 {
			path.GPU, lesser = gpuWay(k.Unpinned), diag.DMABuf
		}
		if k.Unpinned != nil {
			diag.Refuse(path, lesser, *k.Unpinned)
		}
	}
}
