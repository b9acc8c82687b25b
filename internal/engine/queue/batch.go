package queue

import (
	"slices"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	// alone is the size from which an operation has a batch to itself, and starts at once on an idle lane.
	alone = 64 << 10
	// maxUnpacked limits a batch of smaller ones, so that the first are on their way while the rest are posted.
	maxUnpacked = 512 << 10
)

// A shape is what the operations of one batch have in common.
type shape struct {
	target *Target
	kind   wire.Kind
	size   int
	local  *region.Region // that the buffers lie in, if it may close under them
}

// key is the same for few shapes.
func (s shape) key() uint64 { return s.target.number<<32 ^ uint64(s.size)<<8 ^ uint64(s.kind) }

// An entry is the rest of an operation.
type entry struct {
	off  int64
	a, b uint64
	buf  []byte
}

// packs reports whether a write's payload is copied when it is posted.
func (s shape) packs() bool {
	return s.kind == wire.Write && s.size <= transport.MaxPacked && s.local == nil
}

// dataSize returns the bytes of Data for each operation.
func (s shape) dataSize() int {
	if s.packs() || s.kind.IsAtomic() || s.kind == wire.Persist {
		return s.kind.Sends(s.size)
	}
	return 0
}

func (s shape) hasBufs() bool {
	return s.kind&wire.Fetch != 0 || s.kind == wire.Read || s.kind.IsMessage() || s.kind == wire.Write && !s.packs()
}

// ordered reports whether the operation follows all earlier ones.
func (s shape) ordered() bool { return s.kind == wire.Persist || s.kind.IsMessage() }

// most returns how many operations one batch may have.
func (s shape) most() int {
	switch {
	case s.class() == single:
		return 1
	case s.size > transport.MaxPacked:
		return maxUnpacked / s.size
	}
	return min(transport.MaxPackedBytes/max(s.size, 1), wire.MaxCount)
}

// A batch's stages. It can be added to while it is waiting, until it is sealed.
const (
	waiting = iota
	flying
	holding // flying, and abandoned with the peer's gate held
	landed
)

// A batch gathers posts for a link.
//
// A post takes no lock. The poster fills the next slot, publishes it in n,
// and then looks whether the batch has been sealed meanwhile. Only the poster
// reuses a batch, so its stray write to a sealed one harms nobody.
type batch struct {
	shape
	words   *Target // the target, if the batch takes what Word posts
	sealed  uint32  // changed under the queue's lock
	n, room uint64  // the poster's own, but for an atomic load of n
	offs    []uint64
	ops     []Op
	data    []byte
	bufs    [][]byte

	stage      atomic.Int32
	nextLanded *batch
	door       *progress.Door // while it counts as under way

	// The rest is guarded by the queue's lock.
	transport.Batch
	queue      *Queue
	prev, next *batch
	taken      uint64 // the count when it was sealed
	listed     bool
	charged    int  // to the queue's bytes
	first      Op   // no operation before this one is unreported
	numbers    []Op // of the operations in Batch
	reported   int  // how many of those have been failed already
	failures   int
	barrier    bool
	byEngine   bool           // though a shortcut serves it
	link       transport.Link // once it is flying
	ahead      uint8
	mistake    error
	task       *progress.Task
}

// open begins the batch with one operation. The caller holds the queue's lock.
func (b *batch) open(s shape, op Op, e entry) {
	b.shape, b.words, b.n, b.sealed = s, nil, 0, 0
	if s.size == 8 && !s.hasBufs() && memops.CanPublish() {
		b.words = s.target
	}
	b.reserve(4)
	b.put(op, e)
	b.n = 1
	if b.mistake != nil {
		b.room = 1
	}
}

// reserve makes room for n operations, and uses any more that there is.
func (b *batch) reserve(n int) {
	n = min(max(n, len(b.offs)), b.most())
	b.room, b.offs, b.ops, b.data = uint64(n), grow(b.offs, n), grow(b.ops, n), grow(b.data, n*b.dataSize())
	if b.hasBufs() {
		b.bufs = grow(b.bufs, n)
	}
}

func grow[T uint64 | Op | byte | []byte](s []T, n int) []T {
	if len(s) >= n {
		return s
	}
	return slices.Grow(s, n-len(s))[:n]
}

// put fills the next slot.
func (b *batch) put(op Op, e entry) {
	n := int(b.n)
	b.offs[n], b.ops[n] = uint64(e.off), op
	switch size := b.dataSize(); {
	case b.kind == wire.Write && e.buf != nil:
		copy(b.data[n*size:][:size], e.buf)
	case size == 8:
		wire.Words(b.data)[n] = e.a
	case size == 16:
		wire.Words(b.data)[2*n], wire.Words(b.data)[2*n+1] = e.a, e.b
	}
	if b.hasBufs() {
		b.bufs[n] = e.buf
	}
}

// unsealed follows the publishing of a slot. If it reports false, that may have been too late.
func (b *batch) unsealed() bool { return atomic.LoadUint32(&b.sealed) == 0 }

// seal ends the gathering, and describes what there is to the link. Any
// goroutine but the poster must have called sealBehindPoster first.
func (b *batch) seal() {
	if b.sealed == 0 {
		b.sealed, b.taken = 1, b.n
		b.room = b.n
	}
	n := int(b.taken)
	b.Kind, b.Size, b.Region, b.Local = b.kind, b.size, b.target.Region, b.local
	b.Flow = b.queue.flow
	b.Offs, b.numbers, b.Data, b.Bufs = b.offs[:n], b.ops[:n], b.data[:n*b.dataSize()], nil
	if b.hasBufs() {
		b.Bufs = b.bufs[:n]
	}
}

// upTo returns how many of the operations are numbered op or less.
func (b *batch) upTo(op Op) int {
	n, _ := slices.BinarySearch(b.numbers, op+1)
	return n
}

// trim takes the first n operations out of a sealed batch that no link has.
func (b *batch) trim(n int) {
	b.Offs, b.numbers, b.Data = b.Offs[n:], b.numbers[n:], b.Data[n*b.dataSize():]
	if b.Bufs != nil {
		clear(b.Bufs[:n])
		b.Bufs = b.Bufs[n:]
	}
}

// enter takes a batch through its target's door, or returns why it may not go.
func (b *batch) enter() error {
	err := b.target.Door.Enter(b.kind == wire.Reply)
	if err == nil {
		b.door = b.target.Door
	}
	return err
}

// exit ends an enter, once no link has the batch any more. That may be long before its queue looks.
func (b *batch) exit() {
	b.door.Leave()
	b.door = nil
}

// land is called by the link, from any goroutine, when it has finished with the batch.
func (b *batch) land() {
	q, peer := b.queue, b.target.Peer
	if b.stage.Swap(landed) == holding {
		peer.Gate().Release()
	}
	b.exit()
	for {
		b.nextLanded = q.landed.Load()
		if q.landed.CompareAndSwap(b.nextLanded, b) {
			break
		}
	}
	q.alert()
}
