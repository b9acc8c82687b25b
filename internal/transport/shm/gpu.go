package shm

import (
	"os"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/device"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// This file shares GPU memory through CUDA IPC.

func noIPC(evidence, fix string) error {
	return diag.Finding{ID: diag.GPUNoIPC, Evidence: evidence, Fix: fix}
}

func (m *mapper) exportGPU(r *region.Region) ([]byte, error) {
	switch {
	case !r.Whole() || !r.Memory.Shareable():
		return nil, noIPC("the region is a grant, or memory that another library allocated, which could not be taken back from a peer", "make a whole region with gpu.Alloc")
	case r.Access&access.Read == 0:
		return nil, noIPC("the region does not allow Read, and CUDA lets whoever maps memory read it", "allow Read and Write, if the peers on this host are trusted with them")
	case r.Access&access.Write == 0:
		return nil, noIPC("the region is read-only, and CUDA lets whoever maps memory write to it", "allow Write, if the peers on this host are trusted with it")
	}
	if _, ok := r.Pin(); !ok {
		return nil, errs.ErrRevoked
	}
	defer r.Unpin()
	handle, err := r.Memory.GPU.Share(r.Bytes)
	if err != nil {
		return nil, noIPC(err.Error(), "none is needed: it is staged")
	}
	lease, err := r.Memory.Lend()
	if err != nil {
		return nil, cannotShare(err)
	}
	defer lease.Close()
	return m.issue(r, int(lease.Fd()), handle)
}

// attachGPU maps a peer's GPU region, and takes over the ticket's lease. The caller holds the lock.
func (m *mapper) attachGPU(a wire.Answer, t ticket) (transport.Attachment, error) {
	lease := os.NewFile(uintptr(t.fd), "lease")
	if m.mappings[a.Region] != nil {
		lease.Close()
	} else {
		imported, err := importGPU(a, t, lease)
		if err != nil {
			return nil, err
		}
		m.mappings[a.Region] = imported
	}
	g := m.mappings[a.Region]
	if g.Region == nil || g.Region.Size() != a.Size {
		return nil, errInconsistent
	}
	g.users++
	return gpuAttachment{&attachment{m, a.Region, g, access.All}}, nil
}

// A gpuAttachment is a transport.GPUMapping.
type gpuAttachment struct{ *attachment }

func (a gpuAttachment) Region() *region.Region { return a.mapping.Region }

func (a gpuAttachment) Describe(p *diag.Path) {
	a.attachment.Describe(p)
	p.GPU = diag.IPC
}

func importGPU(a wire.Answer, t ticket, lease *os.File) (*mapping, error) {
	driver := device.Registered()
	if driver == nil {
		lease.Close()
		return nil, noIPC("this program does not import package gpu", `import _ "github.com/yonder-rdma/yonder/gpu"`)
	}
	g, b, unmap, err := driver.Import(t.handle, a.Size)
	if err != nil {
		lease.Close()
		return nil, noIPC(err.Error(), "let both processes see the GPU and share an IPC namespace; a process cannot open its own memory")
	}
	mapped := memory.OnGPU(g, b, unmap)
	if err := mapped.Imported(t.stamp, lease); err != nil {
		mapped.Free()
		return nil, err
	}
	r, err := new(region.Table).Add(a.Region, mapped, access.Read|access.Write)
	return &mapping{Region: r}, err
}
