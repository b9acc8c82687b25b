package job

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
)

// Every collective sends only to the ranks 1, 2, 4, ... places ahead, so all collectives share the same few connections.

// collective runs one collective at a time. If that fails, the ranks can never get back in step, so the job fails.
func (j *Job) collective(name string, run func() error) error {
	j.collecting.Lock()
	defer j.collecting.Unlock()
	err := j.mesh.failure()
	if err == nil {
		err = run()
		if err == nil {
			return nil
		}
		err = j.mesh.fail(err)
	}
	return fmt.Errorf("yonder: %s at rank %d: %w", name, j.Rank(), asCause(err, j.Rank()))
}

// Barrier is a collective that returns once all ranks have called it. The operations that each rank
// completed before its call are then visible to all. Barrier does not wait for posts on a [yonder.Queue].
func (j *Job) Barrier(ctx context.Context) error {
	return j.collective("Barrier", func() error { return j.barrier(ctx, "Barrier") })
}

func (j *Job) barrier(ctx context.Context, op string) (err error) {
	for distance := 1; distance < j.Size() && err == nil; distance *= 2 {
		_, err = j.mesh.step(ctx, distance, op, nil)
	}
	return err
}

// Broadcast is a collective that returns the root rank's b at every rank. It ignores the other ranks' b.
func (j *Job) Broadcast(ctx context.Context, root int, b []byte) (got []byte, err error) {
	err = j.collective("Broadcast", func() error {
		if err := j.checkRank(root); err != nil {
			return err
		}
		// The barrier keeps the root from running ahead, and detects ranks that name another root.
		op := fmt.Sprint("Broadcast from rank ", root)
		if err := j.barrier(ctx, op); err != nil {
			return err
		}
		got, err = j.spread(ctx, op, root, b, allocate)
		return err
	})
	return got, err
}

// spread sends the root's b down a binomial tree: each step doubles the number of ranks that have it.
func (j *Job) spread(ctx context.Context, op string, root int, b []byte, buffer bufferSource) (_ []byte, err error) {
	place := j.mesh.at(-root) // this rank's distance from the root
	for distance := 1; distance < j.Size() && err == nil; distance *= 2 {
		switch {
		case place < distance && place+distance < j.Size():
			err = j.mesh.send(ctx, distance, op, b)
		case place >= distance && place < 2*distance:
			b, err = j.mesh.receive(ctx, distance, op, buffer)
		}
	}
	return b, err
}

// AllGather is a collective that returns every rank's b, indexed by rank. Their sizes may differ.
func (j *Job) AllGather(ctx context.Context, b []byte) (all [][]byte, err error) {
	err = j.collective("AllGather", func() (err error) {
		all, err = j.gather(ctx, "AllGather", b)
		return err
	})
	return all, err
}

// gather is Bruck's algorithm: each rank passes on the parts that it has from the ranks behind it, which doubles them at each step.
func (j *Job) gather(ctx context.Context, op string, b []byte) ([][]byte, error) {
	behind := [][]byte{b}
	for distance := 1; distance < j.Size(); distance *= 2 {
		count := min(distance, j.Size()-distance)
		packed, err := j.mesh.step(ctx, distance, op, pack(behind[:count]))
		if err != nil {
			return nil, err
		}
		for range count {
			if len(packed) < lengthSize || binary.LittleEndian.Uint64(packed) > uint64(len(packed)-lengthSize) {
				return nil, &RankError{j.mesh.at(-distance), errDamaged}
			}
			end := lengthSize + int(binary.LittleEndian.Uint64(packed))
			behind = append(behind, packed[lengthSize:end:end])
			packed = packed[end:]
		}
	}
	all := make([][]byte, j.Size())
	for distance, part := range behind {
		all[j.mesh.at(-distance)] = part
	}
	return all, nil
}

// lengthSize is the size of the length that precedes each packed part.
const lengthSize = 8

func pack(parts [][]byte) []byte {
	size := 0
	for _, part := range parts {
		size += lengthSize + len(part)
	}
	packed := make([]byte, 0, size)
	for _, part := range parts {
		packed = binary.LittleEndian.AppendUint64(packed, uint64(len(part)))
		packed = append(packed, part...)
	}
	return packed
}

var errDamaged = errors.New("it has sent something that is no part of the collective")
