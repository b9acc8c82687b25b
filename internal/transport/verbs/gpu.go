package verbs

import (
	"errors"
	"syscall"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
)

// exposeGPU is expose for a GPU's memory: by dma-buf, or else by a peer-memory module, and then says why not by dma-buf.
func (d *device) exposeGPU(r *region.Region, access ibv.Access) (mr *ibv.MR, noDMABuf, refusal *diag.Finding) {
	buf, offset, err := r.Memory.GPU.Expose(r.Bytes)
	if f := diag.Of; err != nil && f(err).ID != "gpu-dmabuf-unsupported" {
		return nil, nil, new(f(err))
	}
	if err == nil {
		defer buf.Close()
		if mr, err = d.pd.RegisterDMABuf(r.Bytes, int(buf.Fd()), offset, access); err == nil {
			return mr, nil, nil
		}
		err = found("gpu-dmabuf-unsupported", "%s: %v", d.label(), err)
	}
	noDMABuf = new(diag.Of(err))
	switch mr, err = d.register(r.Bytes, access); {
	case err == nil:
		return mr, noDMABuf, nil
	case errors.Is(err, syscall.ENOMEM):
		return nil, nil, new(found("gpu-bar1-exhausted", "%s: pinning %d bytes of a GPU's: %v", d.label(), len(r.Bytes), err))
	}
	return nil, nil, new(found("gpu-peermem-missing", "%s: %v; and with dma-buf, %s", d.label(), err, noDMABuf.Evidence))
}

func gpuWay(noDMABuf *diag.Finding) string {
	if noDMABuf != nil {
		return diag.PeerMemory
	}
	return diag.DMABuf
}

// reaches returns how the adapters use a local region on a GPU. With no way and no refusal, it is being registered.
func (l *link) reaches(r *region.Region) (way string, refusal *diag.Finding) {
	p := l.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.serves(l.key)&(access.Read|access.Write) == 0 {
		return "", new(p.whyNot(l.key))
	}
	pending := false
	for s := range p.live {
		registered, refusal := s.device.local(r.Root())
		if refusal != nil {
			return "", refusal
		} else if pending = pending || registered == nil; registered != nil {
			way = gpuWay(registered.unpinned)
			registered.release()
		}
	}
	if pending {
		return "", nil
	}
	return way, nil
}

var errUnregistered = diag.Of(errors.New("an adapter has not registered the GPU's memory"))
