package memops

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// plainApply is Apply in plain Go. It is the twin of applyWords too, which Apply uses.
func plainApply(mem []byte, size int, f wire.Frame, offs []uint64, in []byte) (out []byte, t wire.Trailer) {
	out, t = make([]byte, f.Returns()), make(wire.Trailer, wire.TrailerSize(f.Count))
	sends, returns, le := f.Kind.Sends(f.Size), f.Kind.Returns(f.Size), binary.LittleEndian
	for i, off := range offs {
		switch {
		case off > math.MaxInt32 || int(off)+f.Size > size:
			t.Fail(i, wire.Bounds)
		case int(off)+f.Size > len(mem):
			t.Fail(i, wire.Storage)
		case f.Kind.IsAtomic() && off%8 != 0:
			t.Fail(i, wire.Misaligned)
		}
		if t.Failed(i) {
			continue
		}
		target, operand := mem[off:][:f.Size], in[i*sends:][:sends]
		copy(out[i*returns:][:returns], target)
		switch f.Kind.Base() {
		case wire.Write, wire.Swap:
			copy(target, operand)
		case wire.Add:
			le.PutUint64(target, le.Uint64(target)+le.Uint64(operand))
		case wire.And:
			le.PutUint64(target, le.Uint64(target)&le.Uint64(operand))
		case wire.Or:
			le.PutUint64(target, le.Uint64(target)|le.Uint64(operand))
		case wire.Xor:
			le.PutUint64(target, le.Uint64(target)^le.Uint64(operand))
		case wire.CompareAndSwap:
			if bytes.Equal(target, operand[:8]) {
				copy(target, operand[8:])
			}
		}
	}
	return out, t
}

func TestApplyMatchesAPlainModel(t *testing.T) {
	const size, margin = 1024, 128
	kinds := []wire.Kind{wire.Read, wire.Write}
	for k := wire.Load; k <= wire.CompareAndSwap; k++ {
		kinds = append(kinds, k, k|wire.Fetch)
	}
	for seed := range 3000 {
		r := rand.New(rand.NewPCG(uint64(seed), 0))
		pick := func(from ...int) int { return from[r.IntN(len(from))] }
		f := wire.Frame{Kind: kinds[seed%len(kinds)], Count: pick(1, 2, 8, 9, 17, 100), Size: 8}
		if !f.Kind.IsAtomic() {
			f.Size = pick(0, 1, 8, 8, 13, 100)
		}
		// Fewer bytes than the region's are present once its file is truncated.
		present, mistakes := pick(size, size, size, size-20, 4), pick(0, 5, 50)
		got, in := noise(size+2*margin, byte(seed)), noise(f.Sends(), byte(seed+1))
		offs := make([]uint64, f.Count)
		for i := range offs {
			off := r.IntN(size-f.Size+1) &^ 7
			if f.Kind.Base() == wire.CompareAndSwap && r.IntN(2) == 0 {
				copy(in[16*i:][:8], got[margin+off:])
			}
			if r.IntN(100) < mistakes {
				off = pick(off+1, off+4, size-f.Size, size-f.Size+1, size, size+8, -1, -8, -f.Size, 1<<32, math.MinInt64, math.MaxInt64)
			}
			offs[i] = uint64(off)
		}
		want := bytes.Clone(got)
		wantOut, wantTrailer := plainApply(want[margin:][:present], size, f, offs, in)
		out, trailer := noise(f.Returns(), 0), make(wire.Trailer, wire.TrailerSize(f.Count))
		Apply(got[margin:][:present], size, f, offs, in, out, trailer)
		if !bytes.Equal(trailer, wantTrailer) || !bytes.Equal(out, wantOut) || !bytes.Equal(got, want) {
			t.Fatalf("seed %d, %+v at %d: trailer %x, want %x; results match: %t; memory matches: %t",
				seed, f, offs, trailer, wantTrailer, bytes.Equal(out, wantOut), bytes.Equal(got, want))
		}
	}
}

func TestTheAssemblyAtomicsMatchAtomic(t *testing.T) {
	values := []uint64{0, 1, 0x0ff0, 0x00ff, math.MaxUint64}
	for kind := wire.Load; kind <= wire.CompareAndSwap; kind++ {
		for _, before := range values {
			for _, a := range values {
				got, want := before, before
				old, ok := atomicOrFault(kind, &got, a, 7)
				if wantOld := Atomic(kind, &want, a, 7); !ok || old != wantOld || got != want {
					t.Errorf("%v of %#x on %#x returned %#x, %t and left %#x; want %#x and %#x", kind, a, before, old, ok, got, wantOld, want)
				}
			}
		}
	}
}

func TestApplyRefusesAtomicsOnMemoryThatIsItselfMisaligned(t *testing.T) {
	for count := 1; count <= 2; count++ { // Several take the fast path.
		words := make([]uint64, 2)
		trailer := make(wire.Trailer, wire.TrailerSize(count))
		Apply(wire.Bytes(words)[4:], 12, wire.Frame{Kind: wire.Add, Count: count, Size: 8}, make([]uint64, count), noise(16, 1), nil, trailer)
		if wire.Status(trailer[0]) != wire.Misaligned || words[0]|words[1] != 0 {
			t.Errorf("%d adds: got %v, and the words %x", count, trailer.Err(), words)
		}
	}
}
