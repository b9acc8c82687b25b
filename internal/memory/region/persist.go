package region

import (
	"errors"
	"syscall"

	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// Persist makes a range durable, and does not wait for a disk. If it reports
// later, the outcome goes to done instead. See file.File.Persist.
func (r *Region) Persist(off, n int64, soon func(func()), done func(wire.Outcome)) (outcome wire.Outcome, later bool) {
	if !r.pin() {
		return wire.OutcomeOf(wire.Revoked), false
	}
	defer r.Unpin()
	switch {
	case errs.Outside(off, n, r.Size()) != nil:
		return wire.OutcomeOf(wire.Bounds), false
	case r.Memory.Storage.Method == "":
		return wire.OutcomeOf(wire.NotDurable), false
	case r.Memory.Disk == nil && r.base+off+n > r.Memory.Present(): // For a disk, the flush finds that out.
		return wire.OutcomeOf(wire.Storage), false
	}
	later, err := r.Memory.File.Persist(r.base+off, n, soon, func(err error) { done(outcomeOf(err)) })
	return outcomeOf(err), later
}

func outcomeOf(err error) (outcome wire.Outcome) {
	if err != nil {
		errno, _ := errors.AsType[syscall.Errno](err)
		outcome = wire.OutcomeOf(wire.Storage)
		wire.Trailer(outcome[:]).SetErrno(errno)
	}
	return outcome
}

// Stored is called after the CPU has changed size bytes at each offset of mem, which Pin has returned.
// It flushes them if the memory must be written through.
func (r *Region) Stored(mem []byte, offs []uint64, size int) {
	if r.Memory.WriteThrough == nil {
		return
	}
	for _, off := range offs {
		if off < uint64(len(mem)) {
			r.Memory.WriteThrough(mem[off:min(int(off)+size, len(mem))])
		}
	}
}
