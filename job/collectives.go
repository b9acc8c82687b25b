package job

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
)

// All collectives send only to the ranks 1, 2, 4, ... places on, and so share their connections.

// collective runs one at a time. If it fails, the ranks are out of step for good.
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

// step sends to the rank so many places on, and receives from the one as far back. Both must be in the same collective.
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

// Broadcast returns the root's b, of up to 256 MiB, at every rank. The b of the other ranks is not used.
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
