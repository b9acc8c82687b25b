package job

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"unsafe"
)

// All of them send only to the ranks 1, 2, 4, ... places on, and so share their connections.

// collective runs one. If that fails the ranks are out of step for good.
func (j *Job) collective(name string, run func() error) error {
	j.collecting.Lock()
	defer j.collecting.Unlock()
	err := j.mesh.failure()
	if err == nil {
		if err = run(); err == nil {
			return nil
		}
		err = j.mesh.fail(err)
	}
	return fmt.Errorf("yonder: %s at rank %d: %w", name, j.Rank(), retold(err, j.Rank()))
}

// step sends to the rank so many places on, and receives from the one as far back.
func (j *Job) step(ctx context.Context, distance int, in string, b []byte) ([]byte, error) {
	if err := j.mesh.send(ctx, distance, in, b); err != nil {
		return nil, err
	}
	return j.mesh.receive(ctx, distance, in)
}

// Barrier returns once all ranks have called it. What each had completed before is then visible to all. It waits for no queue.
func (j *Job) Barrier(ctx context.Context) error {
	return j.collective("Barrier", func() error { return j.barrier(ctx, "Barrier") })
}

func (j *Job) barrier(ctx context.Context, in string) (err error) {
	for distance := 1; distance < j.Size() && err == nil; distance *= 2 {
		_, err = j.step(ctx, distance, in, nil)
	}
	return err
}

// Broadcast returns the root's b, of up to 256 MiB, at every rank. That of the others is not used.
func (j *Job) Broadcast(ctx context.Context, root int, b []byte) (got []byte, err error) {
	err = j.collective("Broadcast", func() error {
		// The barrier keeps the root from running ahead, and finds ranks that disagree about it.
		in, err := fmt.Sprint("Broadcast from rank ", root), j.checkRank(root)
		if err == nil && root == j.Rank() && len(b) > maxData {
			err = errTooLarge
		}
		if err == nil {
			err = j.barrier(ctx, in)
		}
		if err == nil {
			got, err = j.spread(ctx, in, root, b)
		}
		return err
	})
	return got, err
}

// spread doubles the ranks that have b at each step.
func (j *Job) spread(ctx context.Context, in string, root int, b []byte) (_ []byte, err error) {
	place := j.mesh.at(-root)
	for distance := 1; distance < j.Size() && err == nil; distance *= 2 {
		if place < distance && place+distance < j.Size() {
			err = j.mesh.send(ctx, distance, in, b)
		} else if distance <= place && place < 2*distance {
			b, err = j.mesh.receive(ctx, distance, in)
		}
	}
	return b, err
}

// AllGather returns the b of each rank, by rank. They may differ in size, and come to 256 MiB together.
func (j *Job) AllGather(ctx context.Context, b []byte) (all [][]byte, err error) {
	err = j.collective("AllGather", func() (err error) {
		all, err = j.gather(ctx, "AllGather", b)
		return err
	})
	return all, err
}

// gather has each rank pass on what it has of the ranks behind it, which doubles at each step.
func (j *Job) gather(ctx context.Context, in string, b []byte) ([][]byte, error) {
	behind, total := [][]byte{b}, len(b)+4
	for distance := 1; distance < j.Size() && total <= maxData; distance *= 2 {
		var packed []byte
		count := min(distance, j.Size()-distance)
		for _, part := range behind[:count] {
			packed = append(binary.LittleEndian.AppendUint32(packed, uint32(len(part))), part...)
		}
		packed, err := j.step(ctx, distance, in, packed)
		if err != nil {
			return nil, err
		}
		for total += len(packed); count > 0; count-- {
			if len(packed) < 4 || int(binary.LittleEndian.Uint32(packed)) > len(packed)-4 {
				return nil, &RankError{j.mesh.at(-distance), errDamaged}
			}
			end := 4 + int(binary.LittleEndian.Uint32(packed))
			behind, packed = append(behind, packed[4:end:end]), packed[end:]
		}
	}
	if total > maxData {
		return nil, errTooLarge
	}
	all := make([][]byte, j.Size())
	for distance, part := range behind {
		all[j.mesh.at(-distance)] = part
	}
	return all, nil
}

var errDamaged = errors.New("it has sent something that is no part of the collective")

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
		if len(bytesOf(values)) > maxData {
			return errTooLarge
		}
		in, last := fmt.Sprintf("AllReduce of %d %T", len(values), *new(T)), j.Size()-1
		if last > 0 { // If any two ranks disagree, then two neighbours do.
			_, err = j.step(ctx, 1, in, nil)
		}
		// The last rank is the root of a tree, in which the lowest bit of a rank's distance from it leads to its parent.
		away, distance, lower := last-j.Rank(), 1, make([]T, len(values))
		for ; away&distance == 0 && distance <= last && err == nil; distance *= 2 {
			if distance > j.Rank() {
				continue
			}
			var b []byte
			if b, err = j.mesh.receive(ctx, distance, in); err == nil {
				err = decode(b, lower)
			}
			for i := 0; i < len(values) && err == nil; i++ {
				values[i] = combine(lower[i], values[i])
			}
		}
		b := slices.Clone(bytesOf(values))
		if away > 0 && err == nil {
			err = j.mesh.send(ctx, distance, in, b)
		}
		if err == nil {
			b, err = j.spread(ctx, in, last, b)
		}
		if err == nil {
			err = decode(b, values)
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

func decode[T Number](b []byte, values []T) error {
	if copy(bytesOf(values), b); len(b) != len(bytesOf(values)) {
		return errDamaged
	}
	return nil
}
