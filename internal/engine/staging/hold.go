package staging

import (
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/file"
	"github.com/yonder-rdma/yonder/internal/memory/region"
)

// hold keeps the ends from being taken away while f works on the spans that are still wanted and still there.
// It returns those, less any that f has failed. If touches is set, f writes to the last of the ends.
func (j *job) hold(spans []span, touches bool, f func([]span), ends ...end) []span {
	// This comes first, so that a frozen file system delays no cancellation and no Close.
	if dst := ends[len(ends)-1]; touches && dst.stalls() {
		if !dst.region.Memory.BeginAccess(true, j.abandoned) {
			return nil
		}
		defer dst.region.Memory.EndAccess(true)
	}
	j.touching.RLock()
	defer j.touching.RUnlock()
	kept := spans[:0]
	for _, s := range spans {
		if s.op >= j.cut && !j.failed(s) {
			kept = append(kept, s)
		}
	}
	for _, e := range ends {
		if e.region == nil || len(kept) == 0 {
			continue
		}
		// The queue keeps a local region open, by abandoning the batch before it closes.
		present := int64(0)
		if e.local {
			present = e.region.Memory.Present()
		} else if mem, ok := e.region.Pin(); ok {
			present = e.region.Offset() + int64(len(mem))
			defer func(spans []span) { j.unpin(e.region, spans, touches) }(kept)
		} else {
			j.failAll(kept, errs.ErrRevoked, false)
			return nil
		}
		for _, s := range kept {
			if s.n > 0 && e.offset(s)+int64(s.n) > present {
				j.fail(s, file.ErrTruncated, false)
			}
		}
		kept = j.unfailed(kept)
	}
	if len(kept) > 0 {
		f(kept)
	}
	return j.unfailed(kept)
}

func (j *job) unpin(r *region.Region, spans []span, touched bool) {
	if !r.Unpin() {
		j.failAll(spans, errs.ErrRevoked, touched)
	}
}

// fail fails a span's operation. Touched says that the destination may have some of the span.
func (j *job) fail(s span, err error, touched bool) {
	if touched || s.n < j.Size {
		err = j.Interrupted(err)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.Fail(s.op, err)
}

func (j *job) failed(s span) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.Failed(s.op)
}

func (j *job) failAll(spans []span, err error, touched bool) {
	for _, s := range spans {
		j.fail(s, err, touched)
	}
}

func (j *job) unfailed(spans []span) (kept []span) {
	for _, s := range spans {
		if !j.failed(s) {
			kept = append(kept, s)
		}
	}
	return kept
}

func gpuFailed(err error) error { return errs.Errorf(errs.ErrStorage, "the GPU failed: %w", err) }
