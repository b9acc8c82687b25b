package verbs

import (
	"os"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
)

// expose registers a region: pinned, or else paged on demand, and then says why
// it is not pinned. If it can do neither it returns only a refusal.
func (d *device) expose(r *region.Region, access ibv.Access) (mr *ibv.MR, unpinned, refusal *diag.Finding) {
	if r.Memory.GPU != nil {
		return d.exposeGPU(r, access)
	}
	pinned := r.Bytes
	if r.Memory.Medium == memory.Mapped { // Only to learn what the kernel thinks of it.
		pinned = pinned[:min(len(pinned), os.Getpagesize())]
	}
	switch mr, err := d.register(pinned, access); {
	case err != nil:
		refusal = new(d.explainPinning(len(pinned), err))
	case r.Memory.Medium != memory.Mapped:
		return mr, nil, nil
	default:
		mr.Close()
		refusal = new(found("file-mapping-not-pinnable", "%s would go on using a pinned file's pages after they were truncated or written back", d.label()))
	}
	if d.pagesOnDemand(access) {
		if mr, err := d.register(r.Bytes, access|ibv.OnDemand); err == nil {
			return mr, refusal, nil
		}
	}
	return nil, nil, refusal
}

func (d *device) pagesOnDemand(access ibv.Access) bool {
	needs := uint32(ibv.ODPRead | ibv.ODPWrite)
	if access&ibv.RemoteAtomic != 0 {
		needs |= ibv.ODPAtomic
	}
	return d.attr.ODP&ibv.ODPSupported != 0 && d.attr.ODPOverRC&needs == needs
}
