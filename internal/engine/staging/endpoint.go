package staging

import (
	"unsafe"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/memory/device"
	"github.com/yonder-rdma/yonder/internal/memory/file"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/memory/region"
)

// A span is the n bytes of operation op that begin at its byte at. In a staging buffer they lie at slot.
type span struct{ op, at, n, slot int }

// An endpoint is the source or the destination of a transfer: either the caller's memory or the target region.
type endpoint struct {
	transfer *transfer
	region   *region.Region // nil for a plain buffer, and for a target in another process
	local    bool
}

func (e endpoint) remote() bool { return !e.local && e.region == nil }

func (e endpoint) gpu() device.GPU {
	if e.region == nil {
		return nil
	}
	return e.region.Memory.GPU
}

func (e endpoint) disk() *file.Disk {
	if e.region == nil {
		return nil
	}
	return e.region.Memory.Disk
}

func (e endpoint) stalls() bool { return e.region != nil && e.region.Memory.Stalls() }

func (e endpoint) host() bool { return !e.remote() && e.gpu() == nil && !e.stalls() }

// copy is memops.Copy, where one side lies in the endpoint.
func (e endpoint) copy(dst, src []byte) bool {
	if e.region == nil {
		return memops.Copy(dst, src)
	}
	return e.region.Memory.Copy(dst, src)
}

func (e endpoint) bytes(s span) []byte {
	t := e.transfer
	if !e.local {
		return e.region.Bytes[t.Offs[s.op]:][s.at:][:s.n]
	}
	if s.n == 0 {
		return nil
	}
	from := s.op*t.Size + s.at
	return t.Buffer(from, from+s.n)
}

// offset returns where a span lies in the endpoint's Memory. For a mapped file, that is its offset in the file.
func (e endpoint) offset(s span) int64 {
	if !e.local {
		return e.region.Offset() + int64(e.transfer.Offs[s.op]) + int64(s.at)
	}
	return int64(uintptr(unsafe.Pointer(unsafe.SliceData(e.bytes(s)))) - uintptr(unsafe.Pointer(unsafe.SliceData(e.region.Memory.Bytes))))
}

// request returns the disk request for a span of a file. It is direct unless the page cache already has the span.
func (e endpoint) request(s span, write bool, b []byte) file.Request {
	d, off := e.disk(), e.offset(s)
	refusal := &file.BufferedWrites
	if !write {
		refusal = d.WhyNotDirect()
	}
	direct := e.transfer.stager.allows(diag.DirectIO, refusal) && s.n > 0 && (off|int64(s.n))%device.Block == 0 && !d.Cached(off, s.n)
	return file.Request{Bytes: b, Off: off, Direct: direct}
}

// stored is called after a store to a span. It flushes the span if the memory must be written through.
func (e endpoint) stored(s span) {
	if e.region != nil && e.region.Memory.WriteThrough != nil {
		e.region.Memory.WriteThrough(e.bytes(s))
	}
}
