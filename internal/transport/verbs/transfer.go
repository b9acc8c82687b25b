package verbs

import (
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/wire"
)

const (
	// maxPiece is what one rail gets of a large operation at a time.
	maxPiece = 512 << 10
	// registerFrom is the size from which registering a buffer costs less than copying it.
	registerFrom = 256 << 10
)

func (j *job) onGPU() bool { return j.Local != nil && j.Local.Memory.GPU != nil }

// skipCut counts what has been cut off and not issued as done.
func (j *job) skipCut() {
	skipped := max(j.Cut*j.Size-j.issued, 0)
	j.issued, j.landed = j.issued+skipped, j.landed+skipped
}

// findHome notes the region that the job's next buffer lies in, if any.
func (j *job) findHome(regions *region.Table) {
	if len(j.Bufs) == 0 || j.Kind.IsAtomic() {
		return
	}
	if j.onGPU() {
		j.home = j.Local.Root()
	} else if next := j.Buffer(j.issued, j.total); j.home == nil || !j.home.Holds(next) {
		j.home = regions.Holding(next)
	}
}

// addTransfers adds the next reads or writes of a job, and reports whether it could.
func (s *pipe) addTransfers(j *job, k wire.Key) (pc piece, ok bool) {
	spare := min(s.spare(), groupRequests)
	if spare < 1 {
		return pc, false
	}
	pc = piece{job: j, from: j.issued, to: min(j.total, j.issued+maxPiece, (j.issued/j.Size+spare)*j.Size)}
	op, flags, key := ibv.Read, uint32(0), uint32(0)
	if j.Kind == wire.Write {
		op = ibv.Write
	}
	var bounce []byte
	if op == ibv.Write && len(j.Bufs) == 0 && j.Size <= s.inline {
		flags = ibv.Inline
	} else if key, ok = s.hold(&pc); ok {
		j.held++
	} else if j.hit != nil {
		return pc, false
	} else if bounce = s.bounce(&pc); bounce != nil {
		key = s.device.bouncing.LocalKey
	} else {
		return pc, false
	}
	for at := pc.from; at < pc.to; {
		n, local := min(j.Size-at%j.Size, pc.to-at), j.Buffer(at, pc.to)
		if bounce != nil {
			local = bounce[at-pc.from:][:n]
		} else if pc.local != nil && !j.home.Holds(local) {
			pc.to = at
			break
		}
		s.add(op, local, key, k.Address+j.Offs[at/j.Size]+uint64(at%j.Size), uint64(k.Key)).Flags |= flags
		at += n
	}
	j.issued = pc.to
	return pc, true
}

// hold lets the adapter use the caller's own memory for a piece, if it can, and returns the key.
func (s *pipe) hold(pc *piece) (key uint32, ok bool) {
	j, d := pc.job, s.device
	var refusal *diag.Finding
	switch {
	case j.home != nil && j.home.Memory.Medium == memory.Mapped:
		return 0, false // Its file may be truncated under the adapter.
	case j.home != nil:
		if pc.local, refusal = d.local(j.home); pc.local != nil {
			return pc.local.LocalKey, true
		}
	}
	if j.onGPU() {
		j.hit = &errUnregistered // The engine stages it.
		return 0, false
	}
	if j.Size >= registerFrom {
		if pc.once, refusal = d.registerOnce(j.Buffer(pc.from, pc.to), j.Kind == wire.Read); pc.once != nil {
			s.peer.troubles.Clear(localBuffers)
			return pc.once.LocalKey, true
		}
	}
	if refusal != nil {
		s.peer.trouble(localBuffers, *refusal)
	}
	return 0, false
}

// bounce cuts a piece down to a slot and returns its memory, with a write's bytes in it.
func (s *pipe) bounce(pc *piece) (bounce []byte) {
	j, ok := pc.job, false
	pc.to = min(pc.to, pc.from+s.device.slot)
	if pc.bounce, ok = s.borrow(pc.to - pc.from); !ok {
		return nil
	}
	bounce = s.device.bytesOf(pc.bounce)
	for at := pc.from; j.Kind == wire.Write && at < pc.to; {
		src := j.Buffer(at, pc.to)
		j.fault = !memops.Copy(bounce[at-pc.from:], src)
		if j.fault {
			s.giveBack(0, pc.bounce)
			return nil
		}
		at += len(src)
	}
	return bounce
}

// land takes the results of a piece that has completed.
func (j *job) land(pc *piece, bounce []byte) {
	if j.changesWords() {
		j.landAtomics(pc, wire.Words(bounce))
		return
	}
	j.landed += pc.to - pc.from
	for at := pc.from; bounce != nil && j.Kind != wire.Write && !j.cancelled && at < pc.to; at += j.Size - at%j.Size {
		if !memops.Copy(j.Buffer(at, pc.to), bounce[at-pc.from:]) {
			j.Fail(at/j.Size, errs.ErrStorage)
		}
	}
}
