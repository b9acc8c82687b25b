package fabric

import (
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	// A transfer has at most maxPiece bytes of an operation, or stripePiece where there are several rails.
	maxPiece, stripePiece = 1 << 20, 256 << 10
	// Large work waits once an end has a window of bytes in flight, until half have landed. Its errands then share a message.
	window = 16 << 20
	// Chunks keep to what the receiver's device can take while it is frozen. The sender's endpoint would otherwise not close.
	chunkWindow = 4 << 20
	// registerFrom is the size from which a device's registering a buffer costs less than copying it.
	registerFrom = 256 << 10
)

var errUnsteady = found("fabric-buffer-unsteady", "a buffer lies in a file, or in other memory that could fault under the provider")

// issuePiece starts the next transfer of a job, or stops the job. It reports false if the outlet has no room.
func (p *peer) issuePiece(j *job) bool {
	e := p.outlet.pick(j.lane())
	if e == nil {
		return false
	}
	class, n := j.Kind.Needs(), min(j.Size-j.issued%j.Size, maxPiece, e.rail.info.MaxTransfer)
	if p.ends > 1 {
		n = min(n, stripePiece)
	}
	t := e.newTransfer(j, j.Buffer(j.issued, j.issued+n))
	own, refusal := j.lend(t)
	if own != nil {
		j.held++
	} else if p.methods[class] == byDevice {
		refusal = j.copyIn(t, min(n, p.hub.offer.Slot))
	}
	if own == nil && t.bounce.bytes == nil || j.fault {
		t.free()
		j.hit = refusal
		return true
	}
	k := j.link.key
	t.from, j.issued, j.Begun = j.issued, j.issued+len(t.bytes), true
	j.flying++
	k.flying++
	if j.lane() == transport.SmallLane {
		e.small++
	}
	t.request(class, own, k.Region, k.Places[e.index], j.Offs[t.from/j.Size]+uint64(t.from%j.Size))
	return true
}

// pick returns the end for a piece. Small ones keep to the first, so that only that one has to be polled.
func (s *pipe) pick(lane int) (best *end) {
	window := window
	if s.peer.methods.using(byChunks) != 0 {
		window = chunkWindow
	}
	// The bulk lane has at most this many of an end's transfers. While it waits, the small lane keeps to the rest.
	const most = depth * 3 / 4
	bulkWaits := s.peer.waiting[transport.BulkLane].Len() > 0
	for e := range s.live {
		if len(e.transfers) >= depth {
			continue
		}
		if lane == transport.SmallLane {
			if !bulkWaits || e.small < depth-most {
				return e
			}
			continue
		}
		bulk := len(e.transfers) - e.small
		e.full = e.load >= window || bulk >= most || e.full && (e.load > window/2 || bulk > most/2)
		if !e.full && (best == nil || e.load < best.load) {
			best = e
		}
	}
	return best
}

// lend registers the caller's own memory for a transfer, or says why not if that is news.
func (j *job) lend(t *transfer) (*pin, *diag.Finding) {
	p, s, class := j.link.peer, t.end.scope, j.Kind.Needs()
	if j.Size <= transport.MaxPacked {
		return nil, nil
	}
	if j.home == nil || !j.home.Holds(t.bytes) {
		j.home = p.hub.node.Regions.Holding(t.bytes)
	}
	native, rights := p.methods[class] == byDevice, p.methods.rights(caller, class)
	steady := j.home != nil && j.home.Memory.Steady || memory.OnHeap(t.bytes)
	// A provider cannot survive a fault, and a file may be truncated under a device.
	if !steady && (!native || j.home != nil && j.home.Memory.Medium == memory.Mapped) {
		p.trouble(localBuffers, errUnsteady)
		return nil, &errUnsteady
	}
	// An owner never gets a lasting key to write with.
	if j.home != nil && steady && s.pinsLocally() && rights&remoteRights != ofi.RemoteWrite {
		t.shared = s.pinRegion(j.home, rights)
		if t.shared != nil && !t.shared.pending && t.shared.refusal == nil {
			p.troubles.Clear(localBuffers)
			return t.shared, nil
		}
	}
	if native && j.Size < registerFrom {
		return nil, nil
	}
	if now := progress.Now(); now >= s.quietUntil {
		var err error
		if t.once, err = s.pinOnce(t.bytes, rights); err == nil {
			p.troubles.Clear(localBuffers)
			return &t.once, nil
		}
		s.refusal, s.quietUntil = new(p.hub.explainPinning(s.rail.info, len(t.bytes), err)), now+setback
	}
	p.trouble(localBuffers, *s.refusal)
	return nil, s.refusal
}

// copyIn gives a transfer a slot of n bytes in place of the caller's memory, or says why it cannot.
func (j *job) copyIn(t *transfer, n int) *diag.Finding {
	var err error
	if t.bounce, err = t.end.scope.slotFor(n); err != nil {
		return new(j.link.peer.hub.explainPinning(t.end.rail.info, n, err))
	}
	src := t.bytes
	t.bytes = t.bounce.bytes[:n]
	j.fault = j.Kind == wire.Write && !memops.Copy(t.bytes, src)
	return nil
}
