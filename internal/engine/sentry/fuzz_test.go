package progressthread

import (
	"bytes"
	"testing"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// The sentry has a parser of its own, and whatever that takes the engine's must take alike.
func FuzzServe(f *testing.F) {
	const size = 256
	for kind := range wire.Await {
		f.Add(append(wire.Frame{Kind: kind, Count: 2, Size: 8, Region: 1}.Append(nil), wire.Bytes([]uint64{0, size - 8, 0x0f0f, 0xffff, 3, 4})...))
	}
	var regions region.Table
	s, mem := &Thread{index: &regions.Index}, make([]byte, 3*size)
	if _, err := regions.Add(1, &memory.Memory{Bytes: mem[size:][:size], Steady: true}, access.All); err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		for i := range mem {
			mem[i] = byte(i)
		}
		model, reply := bytes.Clone(mem), []byte{}
		s.to = 0
		if n := s.serve(in); n > 0 {
			frame, err := wire.ParseFrame(in)
			split := wire.OffsetsEnd(in, frame)
			if err != nil || frame.Region != 1 || n != split+frame.Sends() {
				t.Fatalf("it took %d bytes for %+v, %v", n, frame, err)
			}
			reply = make([]byte, frame.Returns()+wire.TrailerSize(frame.Count))
			memops.Apply(model[size:][:size], size, frame, wire.Offsets(in, frame, new([wire.MaxCount]uint64)), in[split:n], reply[:frame.Returns()], reply[frame.Returns():])
		}
		if !bytes.Equal(mem, model) || !bytes.Equal(bytesOf(&s.out)[:s.to], reply) {
			t.Error("the memory or the reply is wrong")
		}
	})
}
