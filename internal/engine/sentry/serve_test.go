package progressthread

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// The sentry cannot call the engine's code, so it must be held to it.
func TestServeDoesAsTheEngineWouldOrElseNothing(t *testing.T) {
	const size = 256
	var regions region.Table
	s, served := &Thread{index: &regions.Index}, map[wire.Kind]bool{}
	for seed := range uint64(20000) {
		r := rand.New(rand.NewPCG(seed, 0))
		pick := func(usual int, odd ...int) int { return append(odd, usual)[min(r.IntN(10*len(odd)), len(odd))] }
		noise := func(n int) []byte {
			b := make([]byte, n+8)[:n]
			for i := 0; i < n; i += 8 {
				b[i] = byte(r.IntN(4))
			}
			return b
		}
		mem := noise(size + 1)[pick(0, 1):][:size]
		rights := access.Set(pick(7, 0, 1, 2, 3, 4, 5, 6))
		if !memops.Aligned(mem) {
			rights &^= access.Atomic
		}
		reg, err := regions.Add(seed+1, &memory.Memory{Bytes: mem, Steady: pick(1, 0) == 1}, rights)
		if err != nil {
			t.Fatal(err)
		}
		f := wire.Frame{Kind: wire.Kind(r.IntN(16)) | wire.Fetch*wire.Kind(r.IntN(2)), Count: pick(3, 0, 1, 9, 64), Size: pick(8, 0, 1, 100, 300), Region: reg.ID + uint64(pick(0, 1))}
		offs, payload := make([]uint64, f.Count), noise(f.Sends())
		for i := range offs {
			offs[i] = uint64(pick(8*r.IntN(16), 3, size-f.Size, size-f.Size+1, -8, math.MaxInt64))
		}
		for i := 4; i < len(offs) && f.Count == 64; i++ { // Most of the long ones are good, and so narrow.
			offs[i] = uint64(8 * r.IntN(16))
		}
		request := append(wire.AppendOffsets(f.Append(nil), offs, 0, true), payload...)
		cut := pick(0, 1)

		model, reply := bytes.Clone(mem), make([]byte, f.Returns()+wire.TrailerSize(f.Count))
		_, err = wire.ParseFrame(request)
		good := err == nil && cut == 0 && f.Region == reg.ID && reg.Memory.Steady && f.Kind != wire.Persist && f.Kind.Needs()&rights != 0 && (memops.Aligned(mem) || !f.Kind.IsAtomic())
		if trailer := wire.Trailer(reply[f.Returns():]); good {
			memops.Apply(model, size, f, offs, payload, reply[:f.Returns()], trailer)
			good = trailer.OK()
		}
		length := len(request)
		if !good {
			model, reply, length = bytes.Clone(mem), nil, 0
		}

		s.to = 0
		if got := s.serve(request[:len(request)-cut]); got != length || !bytes.Equal(mem, model) || !bytes.Equal(bytesOf(&s.out)[:s.to], reply) {
			t.Fatalf("seed %d, %+v at %v: took %d bytes of %d, and left the memory or the reply wrong", seed, f, offs, got, length)
		}
		if good {
			served[f.Kind] = true
		}
		reg.Close()
	}
	if len(served) != 16 {
		t.Errorf("only these kinds were served: %v", served)
	}
}
