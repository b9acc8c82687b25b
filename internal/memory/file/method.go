package file

import (
	"fmt"
	"os"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/host"
)

// The media that are persistent memory, as a Path names them.
const (
	FSDAX  = "fsdax"
	DevDAX = "devdax"
)

// isDAX reports whether the bytes are the medium itself, with no page cache between.
func (f *File) isDAX() bool { return f.Storage.Medium == FSDAX || f.Storage.Medium == DevDAX }

// chooseMethod settles how a mapping is persisted.
func (f *File) chooseMethod(medium string, d host.Device) {
	s := &f.Storage
	refuse := func(what string, id diag.CauseID, fix, format string, args ...any) {
		s.Refusal = &diag.Refusal{Path: what, Finding: diag.Finding{ID: id, Evidence: fmt.Sprintf(format, args...), Fix: fix}}
	}
	const noDomain, enableADR = diag.NoPersistenceDomain, "turn on ADR in the firmware's settings, or give a virtual machine's NVDIMM a persistence domain"
	s.Medium = medium
	if f.isDAX() && !d.Volatile {
		s.Domain = d.Domain
	}
	switch {
	case d.Volatile:
		refuse("persist", diag.VolatileMedium, diag.CauseOf(diag.VolatileMedium).Fix, "%s is ordinary memory", d.Name)
	case !f.isDAX():
		s.Method, f.drain, f.Disk = diag.Msync, f.msync, &Disk{Turns: make(chan struct{}, DiskDepth), file: f.handle, readOnly: f.readOnly}
	case d.Domain == host.CPUCache:
		s.Method = diag.FenceOnly
	case d.Domain == host.MemoryController:
		s.Method = diag.CacheFlush
	case medium == DevDAX && d.DeepFlush != "" && !d.Queued:
		s.Method = diag.CacheFlush
		refuse("domain", noDomain, enableADR, "the platform claims no persistence domain for %s, and Linux assumes ADR since it offers no deep flush", d.Name)
	default:
		var err error
		f.drain = f.msync
		if medium == DevDAX && !f.readOnly { // It has no msync.
			f.deepFlush, err = os.OpenFile(d.DeepFlush, os.O_WRONLY, 0)
			f.drain = f.flushController
		}
		switch {
		case err == nil:
			s.Method = diag.DeepFlush
			refuse(diag.CacheFlush, noDomain, enableADR, "the platform claims no persistence domain for %s", d.Name)
		case d.DeepFlush == "":
			refuse("persist", noDomain, enableADR, "the platform has neither a persistence domain nor a deep flush for %s", d.Name)
		default:
			refuse("persist", noDomain, "let the process write to that file, or "+enableADR, "%s has no persistence domain, and so needs a deep flush: %v", d.Name, err)
		}
	}
}
