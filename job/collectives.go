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

// Barrier returns once all ranks have called it. What each had completed before is then visible to all. It waits for no queue.
func (j *Job) Barrier(ctx context.Context) error {
	return j.collective("Barrier", func() error { return j.barrier(ctx, "Barrier") })
}

func (j *Job) barrier(ctx context.Context, in string) (err error) {
	for distance := 1; distance < j.Size() && err == nil; distance *= 2 {
		_, err = j.mesh.step(ctx, distance, in, nil)
	}
	return err
}

// Broadcast returns the root's b at every rank. The b of the other ranks is not used.
func (j *Job) Broadcast(ctx context.Context, root int, b []byte) (got []byte, err error) {
	err = j.collective("Broadcast", func() error {
		// The barrier keeps the root from running ahead, and finds ranks that disagree about it.
		in, err := fmt.Sprint("Broadcast from rank ", root), j.checkRank(root)
		if err == nil {
			err = j.barrier(ctx, in)
		}
		if err == nil {
			got, err = j.spread(ctx, in, root, b, false)
		}
		return err
	})
	return got, err
}

// spread doubles the ranks that have the root's b at each step. With inPlace, all have a b of that size, and receive into it.
func (j *Job) spread(ctx context.Context, in string, root int, b []byte, inPlace bool) (_ []byte, err error) {
	place := j.mesh.at(-root)
	for distance := 1; distance < j.Size() && err == nil; distance *= 2 {
		switch {
		case place < distance && place+distance < j.Size():
			err = j.mesh.send(ctx, distance, in, b)
		case place < distance || place >= 2*distance:
		case inPlace:
			err = j.mesh.receiveInto(ctx, distance, in, b)
		default:
			b, err = j.mesh.receive(ctx, distance, in)
		}
	}
	return b, err
}

// AllGather returns the b of each rank, by rank. They may differ in size.
func (j *Job) AllGather(ctx context.Context, b []byte) (all [][]byte, err error) {
	err = j.collective("AllGather", func() (err error) {
		all, err = j.gather(ctx, "AllGather", b)
		return err
	})
	return all, err
}

// gather has each rank pass on what it has of the ranks behind it, which doubles at each step.
func (j *Job) gather(ctx context.Context, in string, b []byte) ([][]byte, error) {
	behind := [][]byte{b}
	for distance := 1; distance < j.Size(); distance *= 2 {
		count := min(distance, j.Size()-distance)
		packed, err := j.mesh.step(ctx, distance, in, pack(behind[:count]))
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
