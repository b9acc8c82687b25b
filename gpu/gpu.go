// Package gpu makes regions of the memory of NVIDIA GPUs. It loads CUDA's driver when it is first used.
//
// Such a region is read and written like any other, by peers and through [yonder.Queue.ReadRegion] and
// [yonder.Queue.WriteRegion], but has no atomics. When a transfer into it has completed, or a message that
// was posted after one has arrived, a kernel that is launched sees the data.
// [yonder.Remote.PathWith] says which way the bytes take.
package gpu

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/internal/sys/cuda"
)

// A Device is a GPU.
type Device struct {
	Index  int    `json:"index"` // CUDA's ordinal in this process
	Name   string `json:"name"`
	Memory int64  `json:"memory"` // bytes
	// GPUDirect says that adapters and disks can reach its memory, and DMABuf that they need no peer-memory module for it.
	GPUDirect bool `json:"gpudirect"`
	DMABuf    bool `json:"dma_buf"`
}

// Devices lists the GPUs. If CUDA cannot be used, [errors.As] finds the [yonder.Finding] that says why.
func Devices() ([]Device, error) {
	all, err := devices()
	if err != nil {
		return nil, fmt.Errorf("yonder: list GPUs: %w", publicError(err))
	}
	list := make([]Device, len(all))
	for i, d := range all {
		list[i] = d.Device
	}
	return list, nil
}

// Alloc makes a region of size bytes of zeros on a GPU. If it allows Write, other processes on the host map it.
//
// It fails with [yonder.ErrTooLarge] if the GPU has not that much free.
func Alloc(n *yonder.Node, device int, size int64, a yonder.Access) (*yonder.Region, error) {
	return add(n, fmt.Sprintf("alloc %d bytes on GPU %d", size, device), size, a, func() (*memory.Memory, error) {
		d, err := open(device)
		if err != nil {
			return nil, err
		}
		// CUDA packs smaller allocations together, and shares them together.
		const granule = 2 << 20
		whole := (min(size, 1<<60) + granule - 1) &^ (granule - 1)
		pointer, err := d.context.Alloc(whole)
		if failed, ok := errors.AsType[*cuda.Error](err); ok && failed.Result == cuda.OutOfMemory {
			return nil, errs.Errorf(yonder.ErrTooLarge, "%w", err)
		} else if err != nil {
			return nil, err
		}
		m := memory.OnGPU(d, cuda.Bytes(pointer, size), func() { d.context.Free(pointer) })
		if err := d.clear(cuda.Bytes(pointer, whole)); err != nil {
			m.Free()
			return nil, err
		}
		return m, nil
	})
}

// Register makes a region of device memory that another library allocated, in the device's primary
// context, as CUDA's runtime does. It must stay allocated until the region is closed.
//
// It fails with [yonder.ErrBounds] unless all of it lies in one allocation, which is not managed memory.
func Register(n *yonder.Node, pointer uintptr, size int64, a yonder.Access) (*yonder.Region, error) {
	return add(n, fmt.Sprintf("register %d bytes of a GPU's at %#x", size, pointer), size, a, func() (*memory.Memory, error) {
		if _, err := devices(); err != nil {
			return nil, err
		}
		switch in, err := cuda.Describe(pointer); {
		case err != nil:
			return nil, err
		case !in.OnDevice || in.Managed:
			return nil, errs.Errorf(yonder.ErrBounds, "that is not device memory, but the host's, managed, or unknown to CUDA")
		case uintptr(size) > in.Start+in.Size-pointer:
			return nil, errs.Errorf(yonder.ErrBounds, "its allocation ends after %d bytes", in.Start+in.Size-pointer)
		default:
			d, err := open(in.Ordinal)
			if err != nil {
				return nil, err
			}
			return memory.OnGPU(d, cuda.Bytes(pointer, size), nil), nil
		}
	})
}

// add makes a region of the memory that obtain returns. Errors call the operation what.
func add(n *yonder.Node, what string, size int64, a yonder.Access, obtain func() (*memory.Memory, error)) (*yonder.Region, error) {
	inner, err := node.Unbox(n).AddRegion(what, access.Set(a), node.RegionOptions{}, func() (*memory.Memory, error) {
		switch {
		case size <= 0:
			return nil, errs.Errorf(yonder.ErrBounds, "the size must be positive")
		case a&yonder.Atomic != 0:
			return nil, errs.Errorf(yonder.ErrAccess, "a GPU's memory has no atomics; keep counters in a region of the host's")
		}
		return obtain()
	})
	if err != nil {
		return nil, publicError(err)
	}
	r := &yonder.Region{}
	*node.Unbox(r) = inner
	return r, nil
}

func publicError(err error) error { return node.PublicError[yonder.Finding, yonder.OpError](err) }

// Pointer returns the device pointer of a region or of a grant. It is 0 if that is closed, or is not on a GPU.
func Pointer(r *yonder.Region) uintptr {
	if inner := node.Unbox(r); inner.Memory.GPU != nil && !inner.Closed() {
		return cuda.Pointer(inner.Bytes)
	}
	return 0
}

// After posts a wait for the work that a CUevent or a cudaEvent_t has recorded by now, and a
// [yonder.Queue.Fence]. The event may then be recorded again, or destroyed.
func After(q *yonder.Queue, event uintptr) yonder.Op {
	type waiter struct{ cuda.Stream }
	var w *waiter
	d, err := open(int(latest.Load()))
	if err == nil {
		var stream cuda.Stream
		if stream, err = d.context.NewStream(); err == nil {
			w, err = &waiter{stream}, stream.After(event)
			runtime.AddCleanup(w, cuda.Stream.Close, stream) // The post may be skipped, and never ask.
		}
	}
	op := node.Unbox(q).Await("a CUDA event", func() (bool, error) {
		if err != nil {
			return true, err
		}
		defer runtime.KeepAlive(w)
		return w.Done()
	})
	return yonder.Op(op)
}
