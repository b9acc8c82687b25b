package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"

	"github.com/yonder-rdma/yonder"
)

// Word i starts as i in the region and as ^i in the buffer.
const (
	regionPattern = 0
	bufferPattern = ^uint64(0)
)

func fill(b []byte, pattern uint64) {
	for i := range len(b) / 8 {
		binary.LittleEndian.PutUint64(b[8*i:], uint64(i)^pattern)
	}
}

// prepare gives the region and the buffer their patterns, and so touches every page.
func prepare(ctx context.Context, r *yonder.Remote, buffer []byte) error {
	fill(buffer, regionPattern)
	err := r.Write(ctx, buffer, 0)
	fill(buffer, bufferPattern)
	return err
}

// verify does the drivers' operations again on a model, and compares it with the region and the buffer.
func verify(ctx context.Context, drivers []*driver) error {
	w, buffer := drivers[0].Workload, drivers[0].buffer
	model, region := make([]byte, RegionSize), make([]byte, RegionSize)
	fill(model, regionPattern)
	// Where windows overlap in the buffer, any one of their reads may have been the last.
	separate := w.sequential() || w.Goroutines*w.Depth*w.stride() <= RegionSize
	for _, d := range drivers {
		x, from := d.firstX(), 0
		if !w.Atomic() && (w.sequential() || w.Depth == 1) {
			from = max(d.ops-RegionSize/w.stride(), 0) // The earlier ones did the same.
		}
		for n := from; n < d.ops; n++ {
			x = xorshift(x)
			remote, local := d.place(n, x)
			there, here := model[remote:][:w.Size], buffer[local:][:w.Size]
			switch {
			case w.Atomic():
				binary.LittleEndian.PutUint64(there, binary.LittleEndian.Uint64(there)+1)
			case w.Operation == Put:
				copy(there, here)
			case (w.sequential() || n >= d.ops-w.Depth) && separate && !bytes.Equal(here, there):
				return fmt.Errorf("a read of %d bytes at %d returned the wrong data", w.Size, remote)
			}
		}
	}
	if err := drivers[0].remote.Read(ctx, region, 0); err != nil {
		return err
	}
	if !bytes.Equal(region, model) {
		return fmt.Errorf("the region does not hold what the operations should have left")
	}
	return nil
}
