package staging

import (
	"unsafe"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/memory/device"
	"github.com/yonder-rdma/yonder/internal/memory/file"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/memory/region"
)

// A span is n bytes of an operation, from at, and their place in a stage.
type span struct{ op, at, n, slot int }

// An end is one of a job's two: the caller's memory, or the region that it is aimed at.
type end struct {
	job    *job
	region *region.Region // nil for a plain buffer, and for a target that is far
	local  bool
}

func (e end) far() bool { return !e.local && e.region == nil }

func (e end) gpu() device.GPU {
	if e.region == nil {
		return nil
	}
	return e.region.Memory.GPU
}

func (e end) disk() *file.Disk {
	if e.region == nil {
		return nil
	}
	return e.region.Memory.Disk
}

func (e end) stalls() bool { return e.region != nil && e.region.Memory.Stalls() }

func (e end) host() bool { return !e.far() && e.gpu() == nil && !e.stalls() }

// copy is memops.Copy, where one side lies in the end.
func (e end) copy(dst, src []byte) bool {
	if e.region == nil {
		return memops.Copy(dst, src)
	}
	return e.region.Memory.Copy(dst, src)
}

func (e end) bytes(s span) []byte {
	j := e.job
	if !e.local {
		return e.region.Bytes[j.Offs[s.op]:][s.at:][:s.n]
	}
	if s.n == 0 {
		return nil
	}
	from := s.op*j.Size + s.at
	return j.Buffer(from, from+s.n)
}

// offset returns where a span lies in the end's memory, which for a file is where it lies in that.
func (e end) offset(s span) int64 {
	if !e.local {
		return e.region.Offset() + int64(e.job.Offs[s.op]) + int64(s.at)
	}
	return int64(uintptr(unsafe.Pointer(unsafe.SliceData(e.bytes(s)))) - uintptr(unsafe.Pointer(unsafe.SliceData(e.region.Memory.Bytes))))
}

// request is for a span of an end that is a file. What the page cache has is read from there.
func (e end) request(s span, write bool, b []byte) file.Request {
	d, off := e.disk(), e.offset(s)
	refusal := &file.BufferedWrites
	if !write {
		refusal = d.WhyNotDirect()
	}
	direct := e.job.mover.allows(diag.DirectIO, refusal) && s.n > 0 && (off|int64(s.n))%device.Block == 0 && !d.Cached(off, s.n)
	return file.Request{Bytes: b, Off: off, Direct: direct}
}

// stored follows a store to a span, for memory that has to write it through.
func (e end) stored(s span) {
	if e.region != nil && e.region.Memory.WriteThrough != nil {
		e.region.Memory.WriteThrough(e.bytes(s))
	}
}
