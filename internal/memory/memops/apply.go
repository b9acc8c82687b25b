package memops

import (
	"github.com/yonder-rdma/yonder/internal/wire"
)

// ahead is how many operations early their memory is fetched, so that the
// cache misses of random access overlap.
const ahead = 32

// Apply performs a frame's operations on mem, with their payloads packed in in
// and their results packed into out, and records failures in t. The region has
// size bytes, of which mem is the part that still exists.
func Apply(mem []byte, size int64, f wire.Frame, offs []uint64, in, out []byte, t wire.Trailer) {
	for i := 0; i < len(offs); i++ {
		faulted := !Guard(func() { applyFrom(&i, mem, f, offs, in, out) })
		if i == len(offs) {
			break
		}
		failOperation(i, faulted, Check(mem, size, f, offs[i]), f, out, t)
	}
	if f.Kind == wire.Write {
		Fence()
	} else if f.Kind == wire.Read {
		LoadFence()
	}
}

// failOperation records that operation i has faulted, or else has failed Check with a status.
func failOperation(i int, faulted bool, status wire.Status, f wire.Frame, out []byte, t wire.Trailer) {
	if faulted {
		status = wire.Storage
		if f.Kind == wire.Write {
			t.SetBegun()
		}
	}
	t.Fail(i, status)
	n := f.Kind.Returns(f.Size)
	clear(out[i*n : (i+1)*n])
}

// Check says whether one operation of f can be performed at off.
func Check(mem []byte, size int64, f wire.Frame, off uint64) wire.Status {
	switch {
	case off > uint64(size) || uint64(f.Size) > uint64(size)-off:
		return wire.Bounds
	case off+uint64(f.Size) > uint64(len(mem)):
		return wire.Storage
	case f.Kind.IsAtomic() && (off%8 != 0 || !Aligned(mem)):
		return wire.Misaligned
	}
	return wire.OK
}

// applyFrom works from *at on, and leaves it at the first operation that fails Check or faults.
func applyFrom(at *int, mem []byte, f wire.Frame, offs []uint64, in, out []byte) {
	if len(mem) < f.Size || f.Kind.IsAtomic() && !Aligned(mem) {
		return
	}
	if len(offs) > 1 {
		prefetch(mem, offs[*at:min(*at+ahead, len(offs))])
		if f.Kind == wire.Add || f.Kind == wire.Xor || f.Kind == wire.Write && f.Size == 8 {
			applyWords(at, mem, offs, wire.Words(in)[:len(offs)], f.Kind) // After a fault, applyEach finds out whose it was.
		}
	}
	applyEach(at, mem, f, offs, in, out)
}

// applyEach is the rest of applyFrom, for any kind and size.
func applyEach(at *int, mem []byte, f wire.Frame, offs []uint64, in, out []byte) {
	last := uint64(len(mem) - f.Size)
	for i := *at; i < len(offs); i++ {
		if next := i + ahead; next%8 == 0 && next < len(offs) {
			prefetch(mem, offs[next:min(next+8, len(offs))])
		}
		if offs[i] > last || f.Kind.IsAtomic() && offs[i]%8 != 0 {
			return
		}
		applyOne(mem[offs[i]:][:f.Size], f.Kind, i, in, out)
		*at = i + 1
	}
}

func applyOne(target []byte, kind wire.Kind, i int, in, out []byte) {
	var a, b uint64
	switch kind.Base() {
	case wire.Read:
		move(out[i*len(target):], target)
		return
	case wire.Write:
		move(target, in[i*len(target):])
		return
	case wire.Load:
	case wire.CompareAndSwap:
		a, b = wire.Words(in)[2*i], wire.Words(in)[2*i+1]
	default:
		a = wire.Words(in)[i]
	}
	if old := Atomic(kind, Word(target, 0), a, b); kind&wire.Fetch != 0 {
		wire.Words(out)[i] = old
	}
}
