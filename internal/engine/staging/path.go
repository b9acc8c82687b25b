package staging

import (
	"cmp"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/memory/device"
	"github.com/yonder-rdma/yonder/internal/memory/file"
	"github.com/yonder-rdma/yonder/internal/memory/region"
)

// Describe adds how a mover would take bytes between a local region and its own, if that is near.
// Both must be pinned. Storage is the lower rung of reading and writing, as far as each is allowed.
func Describe(p *diag.Path, local, near *region.Region) {
	var nearGPU device.GPU
	if near != nil {
		nearGPU = near.Memory.GPU
	}
	g := cmp.Or(local.Memory.GPU, nearGPU)
	staged := near == nil || (local.Memory.GPU == nil) != (nearGPU == nil)
	if near != nil {
		p.Copies = 0
	}
	for _, r := range []*region.Region{local, near} {
		if r == nil || r.Memory.Disk == nil {
			continue
		}
		disk := r.Memory.Disk
		p.Storage = diag.DirectIO
		if refusal := disk.WhyNotDirect(); refusal != nil {
			p.Storage = diag.Buffered
			diag.Refuse(p, diag.DirectIO, *refusal)
			continue
		}
		if g != nil {
			if refusal := disk.WhyNotCuFile(g); refusal != nil {
				diag.Refuse(p, diag.CuFile, *refusal)
			} else {
				p.Storage = diag.CuFile
			}
		}
		if !r.Memory.ReadOnly {
			refusal := file.BufferedWrites
			refusal.Evidence += "; reads take the way " + p.Storage
			p.Storage = diag.Buffered
			diag.Refuse(p, diag.DirectIO, refusal)
		}
		staged = staged && p.Storage != diag.CuFile
	}
	if staged && g != nil && p.Storage == "" && near != nil {
		p.Copies = 1
	}
	if local.Memory.GPU != nil {
		p.LocalGPU = diag.Straight
		if staged {
			p.LocalGPU = diag.Staged
		}
	}
}
