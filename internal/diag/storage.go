package diag

import (
	"cmp"

	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// The methods of Persist.
const (
	Msync          = "msync"            // the owner has its kernel write the pages back
	CacheFlush     = "cache-flush"      // the owner writes the lines back from its CPU's caches
	DeepFlush      = "deep-flush"       // and then has its memory controller's queues emptied
	FenceOnly      = "fence"            // the owner's caches are persistent, and it only orders its stores
	ReadAfterWrite = "read-after-write" // a read behind the writes has pushed them out of the adapter
)

// GPUMedium is the medium of a GPU's memory.
const GPUMedium = "gpu"

// The ways to a GPU's memory, best first.
const (
	DirectGPU  = "direct" // within a host, with no host memory between
	IPC        = "ipc"
	DMABuf     = "dma-buf"
	PeerMemory = "peer-memory"
	Staged     = "staged"
)

// NativeLocalGPU is the path that is refused where an adapter cannot use a local region on a GPU.
const NativeLocalGPU = "a native local GPU"

// The ways to a disk, best first.
const (
	CuFile   = "cufile"
	DirectIO = "o-direct"
	Buffered = "buffered"
)

// Storage is what an owner says of the medium under a region. The zero Storage is ordinary memory.
type Storage struct {
	Medium string `json:"medium,omitempty"`
	Domain string `json:"domain,omitempty"`
	Method string `json:"method,omitempty"` // "" if it is volatile
	// ID is the same for all mappings of one file, in any process.
	ID uint64 `json:"id,omitempty"`
	// Refusal says why a file has no method, or not a faster one.
	Refusal *Refusal `json:"refusal,omitempty"`
}

// Describe adds s to a path.
func (s Storage) Describe(p *Path) {
	p.Medium, p.Domain, p.Persist = sanitize.Text(cmp.Or(s.Medium, "memory")), sanitize.Text(s.Domain), sanitize.Text(cmp.Or(s.Method, "none"))
	if s.Medium == GPUMedium {
		p.GPU = Staged
	}
	if s.Refusal != nil {
		Refuse(p, sanitize.Text(s.Refusal.Path), Printable(s.Refusal.Finding))
	}
}

// NotDurable returns the error of a Persist on s, or nil if it has a method.
func (s Storage) NotDurable() error {
	switch {
	case s.Method != "":
		return nil
	case s.Refusal != nil:
		return errs.Errorf(errs.ErrNotDurable, "the memory is volatile: %w", Printable(s.Refusal.Finding))
	}
	return errs.Errorf(errs.ErrNotDurable, "the memory is volatile; only a file or a device can be persisted")
}
