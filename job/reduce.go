package job

import (
	"context"
	"fmt"
	"slices"
	"unsafe"
)

// A Number is what [AllReduce] combines.
type Number interface {
	~int | ~uint | ~int32 | ~uint32 | ~int64 | ~uint64 | ~float32 | ~float64
}

// Sum is a function for [AllReduce].
func Sum[T Number](a, b T) T { return a + b }

// AllReduce is a collective that returns, for each of the values, its combination over all ranks. The function must
// be associative, and gets the lower ranks on its left. Every rank has the same bits, and has them again in the next run.
func AllReduce[T Number](ctx context.Context, j *Job, combine func(a, b T) T, values ...T) ([]T, error) {
	values = slices.Clone(values)
	err := j.collective("AllReduce", func() (err error) {
		in, last := fmt.Sprintf("AllReduce of %d %T", len(values), *new(T)), j.Size()-1
		if last > 0 { // If any two ranks disagree, then two neighbours do.
			_, err = j.mesh.step(ctx, 1, in, nil)
		}
		// The last rank is the root of a tree, in which the lowest bit of a rank's distance from it leads to its parent.
		away, distance := last-j.Rank(), 1
		var lower []T
		for ; away&distance == 0 && distance <= last && err == nil; distance *= 2 {
			if distance > j.Rank() {
				continue
			}
			if lower == nil {
				lower = make([]T, len(values))
			}
			err = j.mesh.receiveInto(ctx, distance, in, bytesOf(lower))
			for i := 0; i < len(values) && err == nil; i++ {
				values[i] = combine(lower[i], values[i])
			}
		}
		if away > 0 && err == nil {
			err = j.mesh.send(ctx, distance, in, bytesOf(values))
		}
		if err == nil {
			_, err = j.spread(ctx, in, last, bytesOf(values), true)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

// bytesOf is safe since a Number has no pointers, and is the encoding since amd64 and arm64 lay one out alike.
func bytesOf[T Number](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(*new(T))))
}
