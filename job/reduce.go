package job

import (
	"context"
	"fmt"
	"slices"
	"unsafe"
)

// Number lists the types that [AllReduce] can combine.
type Number interface {
	~int | ~uint | ~int32 | ~uint32 | ~int64 | ~uint64 | ~float32 | ~float64
}

// Sum returns a + b. Pass it to [AllReduce].
func Sum[T Number](a, b T) T { return a + b }

// AllReduce is a collective that combines each of the values over all ranks, and returns the results.
// The function combine must be associative. Its first argument comes from the lower ranks.
// Every rank gets bit-identical results, and so does every run of the same job.
func AllReduce[T Number](ctx context.Context, j *Job, combine func(a, b T) T, values ...T) ([]T, error) {
	values = slices.Clone(values)
	if err := j.collective("AllReduce", func() error { return allReduce(ctx, j, combine, values) }); err != nil {
		return nil, err
	}
	return values, nil
}

// allReduce combines the values up a binomial tree whose root is the last rank, and then spreads the results.
func allReduce[T Number](ctx context.Context, j *Job, combine func(a, b T) T, values []T) error {
	op := fmt.Sprintf("AllReduce of %d %T", len(values), *new(T))
	root := j.Size() - 1
	if root == 0 {
		return nil
	}
	// If any two ranks disagree about op then two neighbors do, and this step detects that.
	if _, err := j.mesh.step(ctx, 1, op, nil); err != nil {
		return err
	}
	// The lowest set bit of toRoot is the distance to this rank's parent. The bits below it lead to its children.
	toRoot := root - j.Rank()
	var lower []T
	for distance := 1; toRoot&distance == 0 && distance <= j.Rank(); distance *= 2 {
		if lower == nil {
			lower = make([]T, len(values))
		}
		if _, err := j.mesh.receive(ctx, distance, op, into(bytesOf(lower))); err != nil {
			return err
		}
		for i := range values {
			values[i] = combine(lower[i], values[i])
		}
	}
	if toRoot > 0 {
		if err := j.mesh.send(ctx, toRoot&-toRoot, op, bytesOf(values)); err != nil {
			return err
		}
	}
	_, err := j.spread(ctx, op, root, bytesOf(values), into(bytesOf(values)))
	return err
}

// bytesOf returns the memory of values. That is safe because a Number holds no pointers,
// and it serves as the encoding because amd64 and arm64 lay numbers out alike.
func bytesOf[T Number](values []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), len(values)*int(unsafe.Sizeof(*new(T))))
}
