package memory

import (
	"os"
	"sync/atomic"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A GPU holds memory that has addresses in this process, which the CPU cannot touch. Package gpu has the real ones.
type GPU interface {
	// Stage lends a stage, to be released.
	Stage() (Stage, error)
	// Quiesce returns once the copies that have begun on its stages are done.
	Quiesce()
	// Expose readies b for an adapter. It returns a dma-buf and b's offset in it, or a finding.
	Expose(b []byte) (dmaBuf *os.File, offset uint64, err error)
	// Flush makes an adapter's writes visible to the kernels that are launched next.
	Flush()
	// Share returns what ImportGPU needs in another process.
	Share(allocation []byte) ([]byte, error)
	// Direct registers a file that is open with O_DIRECT, or returns a finding.
	Direct(*os.File) (DirectFile, error)
}

// StageSize has room for a Piece at any offset within a block.
const StageSize = Piece + Block

// A Stage is pinned host memory, and a stream of copies.
type Stage interface {
	// Bytes are StageSize, and begin on a Block.
	Bytes() []byte
	// Copy starts a copy. Each side is a GPU's memory, or among the stage's bytes.
	Copy(dst, src []byte)
	// Wait returns when the copies are done, with the first error since the last Wait.
	Wait() error
	Release()
}

// A DirectFile moves its bytes to a GPU without the host's memory.
type DirectFile interface {
	Read(g GPU, b []byte, off int64) error
	Close()
}

var (
	// ImportGPU maps another process's allocation. It is set if the program has package gpu.
	ImportGPU func(ticket []byte, size int64) (*Memory, error)
	// FlushGPUs is set once a GPU that needs its Flush is open to an adapter.
	FlushGPUs atomic.Pointer[func()]
)

// OnGPU wraps a GPU's memory. If it is a whole allocation, release is set.
func OnGPU(g GPU, b []byte, release func()) *Memory {
	return &Memory{Bytes: b, Medium: Graphics, GPU: g, Storage: diag.Storage{Medium: diag.GPUMedium}, sharing: sharing{release: release}}
}

// ApplyOnGPU is Apply for reads, loads and writes.
func ApplyOnGPU(g GPU, mem []byte, f wire.Frame, offs []uint64, in, out []byte, t wire.Trailer) {
	clear(out)
	stage, err := g.Stage()
	if err != nil {
		t.FailAll(f.Count, wire.GPUFailed)
		return
	}
	defer stage.Release()
	host := stage.Bytes()
	copy(host, in)
	for i, off := range offs {
		switch status, packed := Check(mem, int64(len(mem)), f, off), host[i*f.Size:][:f.Size]; {
		case status != wire.OK:
			t.Fail(i, status)
			clear(packed)
		case f.Kind == wire.Write:
			stage.Copy(mem[off:], packed)
		default:
			stage.Copy(packed, mem[off:])
		}
	}
	if stage.Wait() == nil {
		copy(out, host)
	} else if t.FailAll(f.Count, wire.GPUFailed); f.Kind == wire.Write {
		t.SetBegun()
	}
}
