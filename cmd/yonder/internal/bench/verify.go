package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/yonder-rdma/yonder"
)

// Word i starts as i in the region and as ^i in the buffer.
const (
	regionPattern = 0
	bufferPattern = ^uint64(0)
)

// fill, holds and markEqual are exempt from the race detector, under which they would be most of a short run's time.
//
//go:norace
func fill(b []byte, pattern uint64) {
	for i := range len(b) / 8 {
		binary.LittleEndian.PutUint64(b[8*i:], uint64(i)^pattern)
	}
}

//go:norace
func holds(b []byte, pattern uint64) bool {
	for i := range len(b) / 8 {
		if binary.LittleEndian.Uint64(b[8*i:]) != uint64(i)^pattern {
			return false
		}
	}
	return true
}

// markEqual sets the marks of the bytes in which a and b agree.
//
//go:norace
func markEqual(marks, a, b []byte) {
	for i := range a {
		if a[i] == b[i] {
			marks[i] = 1
		}
	}
}

// prepare gives the region and the buffer their patterns, and so touches every page.
func prepare(ctx context.Context, r *yonder.Remote, buffer []byte) error {
	fill(buffer, regionPattern)
	err := r.Write(ctx, buffer, 0)
	fill(buffer, bufferPattern)
	if err == nil && r.Path().Persist != "none" {
		err = r.Persist(ctx, 0, RegionSize) // Otherwise the first samples would pay for these writes.
	}
	return err
}

// verify replays the drivers' operations on a model, and compares the model with the region and the buffer.
func verify(ctx context.Context, drivers []*driver) error {
	w := drivers[0].Workload
	buffer := drivers[0].buffer
	if local := drivers[0].local; local != nil {
		if err := local.Remote().Read(ctx, buffer, 0); err != nil {
			return err
		}
	}
	model := make([]byte, RegionSize)
	fill(model, regionPattern)
	// Where windows overlap in the buffer, each byte may be from any one of their reads.
	var explained []byte
	if w.Operation == Get && !w.sequential() && w.Goroutines*w.Depth*w.stride() > RegionSize {
		explained = make([]byte, RegionSize)
	}
	for _, d := range drivers {
		x := d.firstX()
		from := 0
		if !w.Atomic() && (w.sequential() || w.Depth == 1) {
			from = max(d.ops-RegionSize/w.stride(), 0) // Earlier operations moved the same bytes to the same places.
		}
		for n := from; n < d.ops; n++ {
			x = xorshift(x)
			remote, local := d.offsets(n, x)
			there, here := model[remote:][:w.Size], buffer[local:][:w.Size]
			switch {
			case w.Atomic():
				binary.LittleEndian.PutUint64(there, binary.LittleEndian.Uint64(there)+1)
			case w.writes():
				copy(there, here)
			case !w.sequential() && n < d.ops-w.Depth: // A later window has overwritten it.
			case explained != nil:
				markEqual(explained[local:], here, there)
			case !bytes.Equal(here, there):
				return fmt.Errorf("a read of %d bytes at %d returned the wrong data", w.Size, remote)
			}
		}
	}
	for slot := range slices.Chunk(explained, w.stride()) {
		if bytes.IndexByte(slot[:w.Size], 0) >= 0 {
			return fmt.Errorf("a read of %d bytes returned the wrong data", w.Size)
		}
	}
	// The model took its writes from the buffer, so a write that went the wrong way would agree with it.
	if w.writes() && !holds(buffer, bufferPattern) {
		return errors.New("the writes changed the buffer that they came from")
	}
	piece := make([]byte, 1<<20)
	for off := 0; off < RegionSize; off += len(piece) {
		if err := drivers[0].remote.Read(ctx, piece, int64(off)); err != nil {
			return err
		}
		if !bytes.Equal(piece, model[off:][:len(piece)]) {
			return errors.New("the region does not hold what the operations should have left")
		}
	}
	return nil
}
