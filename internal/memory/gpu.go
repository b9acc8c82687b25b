package memory

import (
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/memory/device"
)

// OnGPU wraps a GPU's memory. If it is a whole allocation, release is set.
func OnGPU(g device.GPU, b []byte, release func()) *Memory {
	return &Memory{Bytes: b, Medium: Graphics, GPU: g, Storage: diag.Storage{Medium: diag.GPUMedium}, sharing: sharing{release: release}}
}
