package queue

import (
	"math/bits"
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/engine/staging"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/stats"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Peer decides whether work may start now.
type Peer interface {
	// Err says why nothing ever will, or is nil.
	Err() error
	// Gate must be open. It rings when it opens, and when Err is set.
	Gate() *progress.Gate
}

// A Target is a region that operations go to, or a peer that messages do.
type Target struct {
	Name, Addr string
	Peer       Peer
	Door       *progress.Door
	Sheet      *stats.Sheet
	Region     uint64
	Size       int64
	Access     access.Set
	Storage    diag.Storage

	Engine   transport.Link
	Express  transport.Express // the engine again, or nil
	Shortcut transport.Link
	Rung     stats.Rung // of the shortcut
	Serves   access.Set // the classes that take it
	Assists  access.Set // and those that do when they are large
	Persists bool       // so does Persist
	Required access.Set // the classes that may not be emulated
	Barred   access.Set // those of them that fail with BarredBy
	BarredBy error

	// Near is the region itself, if it is in this process. Reaches is the attachment's.
	Near    *region.Region
	Reaches func(local *region.Region) (way string, refusal *diag.Finding)

	movers    [2]staging.Mover // before the engine, and before the shortcut
	convoys   convoys
	fallbacks sync.Map // that have been counted
	number    uint64
	limit     atomic.Uint64
	closed    atomic.Bool
}

// Open makes the target usable, once its fields are set.
func (t *Target) Open() {
	t.number = targets.Add(1)
	for i, far := range []transport.Link{t.Engine, t.Shortcut} {
		t.movers[i].Far, t.movers[i].Near, t.movers[i].FellBack = far, t.Near, t.fellBack
	}
	t.limit.Store(uint64(t.Size))
}

var targets atomic.Uint64

// Close fails later posts, and reports whether this was the first call.
func (t *Target) Close() bool {
	first := !t.closed.Swap(true)
	t.limit.Store(0)
	return first
}

// Holds reports whether the target is open and has n bytes at off.
func (t *Target) Holds(off int64, n int) bool {
	limit := t.limit.Load()
	return uint64(off) < limit && uint64(n) <= limit-uint64(off)
}

// HoldsWord is Holds for 8 bytes at a multiple of 8. An offset that is not one rotates out of bounds.
// It goes first in a condition, where the compiler branches on it and does not compute a flag.
func (t *Target) HoldsWord(off int64) bool {
	return bits.RotateLeft64(uint64(off), -3) < t.limit.Load()/8
}

// Gone says why nothing can be done with the target any more, or is nil.
func (t *Target) Gone() error {
	if t.closed.Load() {
		return errRemoteClosed
	}
	return t.Peer.Err()
}

var errRemoteClosed = errs.Errorf(errs.ErrClosed, "the Remote is closed")

// check finds the mistakes that can be found without asking the owner.
func (t *Target) check(kind wire.Kind, off, n int64) error {
	if t.closed.Load() {
		return errRemoteClosed
	}
	if kind.IsMessage() {
		if n > wire.MaxMessage {
			return errs.Errorf(errs.ErrTooLarge, "a message may have %d bytes, and this has %d", wire.MaxMessage, n)
		}
		return nil
	}
	if err := errs.Outside(off, n, t.Size); err != nil {
		return err
	}
	switch needs := kind.Needs(); {
	case kind == wire.Persist && t.Storage.Method == "":
		return t.Storage.NotDurable()
	case t.Access == 0:
		return errs.Errorf(errs.ErrAccess, "the region gives no rights")
	case t.Access&needs == 0:
		return errs.Errorf(errs.ErrAccess, "the region allows only %v, and this needs %v", t.Access, needs)
	case kind.IsAtomic() && off%8 != 0:
		return errs.Errorf(errs.ErrMisaligned, "the offset %d is not a multiple of 8", off)
	case kind != wire.Persist && t.Barred&needs != 0:
		return t.BarredBy
	}
	return nil
}

// expresses reports whether an operation is free of mistakes, may start now, and is one for Express.
func (t *Target) expresses(kind wire.Kind, off int64, n int) bool {
	return kind != wire.Persist && kind.Needs()&t.Access&^(t.Serves|t.Barred) != 0 && t.Express != nil &&
		n <= transport.MaxPacked && t.Holds(off, n) && (off%8 == 0 || !kind.IsAtomic()) && t.Peer.Gate().Open()
}

// persistsAtOwner reports whether a Persist is a request to the peer's engine.
func (t *Target) persistsAtOwner() bool { return t.Storage.Method != "" && !t.Persists }

// shortens reports whether a kind of operation takes a shortcut that serves these classes.
func (t *Target) shortens(kind wire.Kind, classes access.Set) bool {
	if kind == wire.Persist {
		return t.Persists
	}
	return classes&kind.Needs() != 0
}

// way returns the link of a batch. Between a GPU or a disk and that link there may have to be a mover.
func (b *batch) way() transport.Link {
	t, classes := b.target, b.target.Serves
	if b.size >= transport.AssistFrom {
		classes |= t.Assists
	}
	link, mover := t.Engine, &t.movers[0]
	if t.shortens(b.kind, classes) && !b.byEngine {
		link, mover = t.Shortcut, &t.movers[1]
	}
	if b.kind == wire.Persist || !staging.Needs(b.local, t.Near) {
		return link
	}
	if b.local != nil && b.local.Memory.GPU != nil && link == t.Shortcut && t.Reaches != nil {
		if way, refusal := t.Reaches(b.local); way != "" {
			return link
		} else if refusal != nil {
			t.fellBack(diag.NativeLocalGPU, refusal)
		}
	}
	return mover
}
