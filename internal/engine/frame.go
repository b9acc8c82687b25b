package engine

import (
	"slices"
	"sync"

	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A frame is a batch on its way, or one piece of a large operation.
type frame struct {
	batch   *transport.Batch
	payload int // bytes, both ways
	stamp   stamp
	refused bool   // the peer had no room for it
	head    []byte // header, offsets and packed payloads
	tail    []byte // packed results and the trailer
	request run    // head, and the callers' sources
	reply   run    // the callers' destinations, and tail
}

// A run is buffers that are consumed from the front.
type run struct {
	bufs [][]byte
	at   int
}

func (r *run) done() bool { return r.at == len(r.bufs) }

// consume takes up to n bytes, and returns how many of the n are left over.
func (r *run) consume(n int) int {
	for ; !r.done() && n >= len(r.bufs[r.at]); r.at++ {
		n -= len(r.bufs[r.at])
		r.bufs[r.at] = nil
	}
	if !r.done() {
		r.bufs[r.at], n = r.bufs[r.at][n:], 0
	}
	return n
}

// gather appends what is left to vector, and reports whether all of it had room.
func (r *run) gather(vector [][]byte, room *int) ([][]byte, bool) {
	for _, b := range r.bufs[r.at:] {
		if *room <= 0 || len(vector) == maxVector {
			return vector, false
		}
		vector = append(vector, b)
		*room -= len(b)
	}
	return vector, true
}

var frames = sync.Pool{New: func() any { return new(frame) }}

// divisible reports whether a batch may travel in pieces. A write that fits in one frame does not, so that its failure is certain.
func divisible(b *transport.Batch) bool {
	return b.Size > wire.MaxPayload || b.Kind == wire.Read && len(b.Offs) == 1
}

// newFrame encodes the next frame of b, which has at most piece bytes if b is divisible, and reports whether that was its last.
func newFrame(b *transport.Batch, piece int, narrow bool) (f *frame, last bool) {
	f = frames.Get().(*frame)
	header, from := b.Frame(), b.Issued
	if divisible(b) {
		header.Size = min(b.Size-from, piece)
	}
	b.Issued += max(header.Size, 1)
	b.Parts++

	f.batch, f.payload = b, header.Sends()+header.Returns()
	f.stamp, f.refused = stamp{}, false
	f.head = wire.AppendOffsets(header.Append(f.head[:0]), b.Offs, uint64(from), narrow)
	f.head = append(f.head, b.Data...)
	f.request = run{bufs: append(f.request.bufs[:0], f.head)}
	f.reply = run{bufs: f.reply.bufs[:0]}

	packed := header.Returns()
	if header.Size > 0 && (packed == 0 || b.Size > transport.MaxPacked) {
		side := &f.request
		if packed > 0 {
			side, packed = &f.reply, 0
		}
		for _, buf := range b.Bufs {
			side.bufs = append(side.bufs, buf[from:from+header.Size])
		}
	}
	n := packed + wire.TrailerSize(header.Count)
	f.tail = slices.Grow(f.tail[:0], n)[:n]
	f.reply.bufs = append(f.reply.bufs, f.tail)
	return f, b.Issued >= b.Size
}

// settle records the frame's reply in its batch.
func (f *frame) settle() {
	b := f.batch
	split := len(f.tail) - wire.TrailerSize(len(b.Offs))
	b.Settle(f.tail[:split], wire.Trailer(f.tail[split:]))
	f.refused = wire.Status(f.tail[split]) == wire.InboxFull
	if b.Err != nil && b.Size > wire.MaxPayload {
		b.Err = b.Interrupted(b.Err) // Other pieces may be in place.
	}
}

func (f *frame) free() {
	clear(f.request.bufs)
	clear(f.reply.bufs)
	f.batch = nil
	frames.Put(f)
}

// sourceFaulted and destinationFaulted fail the operation whose buffer is
// next. The stream's shape is fixed by now, so something has to take its place.
func (f *frame) sourceFaulted() {
	r := &f.request
	f.batch.Fail(r.at-1, errs.Uncertain(errs.ErrStorage))
	r.bufs[r.at] = zeros[:len(r.bufs[r.at])]
}

func (f *frame) destinationFaulted() {
	r := &f.reply
	f.batch.Fail(r.at, errs.ErrStorage)
	r.bufs[r.at] = transport.Discard[:len(r.bufs[r.at])]
}

// detach lets go of the buffers of the first n operations.
func (f *frame) detach(n int) {
	sources, destinations := f.request.bufs[1:], f.reply.bufs[:len(f.reply.bufs)-1]
	transport.ReplaceSources(sources[:min(n, len(sources))])
	transport.ReplaceDestinations(destinations[:min(n, len(destinations))])
}
