package gpu

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/yonder-rdma/yonder/internal/memory/device"
	"github.com/yonder-rdma/yonder/internal/sys/cuda"
)

// keptStages is how many idle stages a device keeps, since pinning a new one takes a millisecond.
const keptStages = 64

// stages are a device's pinned buffers in host memory.
type stages struct {
	mu   sync.Mutex
	idle []*stage
	lent map[*stage]struct{}
	// closing keeps a stream from being destroyed while Quiesce waits for it.
	closing sync.RWMutex
}

// A stage is a device.Stage.
type stage struct {
	device  *cudaDevice
	stream  cuda.Stream
	pinned  uintptr
	bytes   []byte // within the pinned memory, from the start of a block
	started bool
	err     error
}

func (d *cudaDevice) Stage() (device.Stage, error) {
	d.Flush() // A copy is the GPU's work too.
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.idle) == 0 {
		pinned, err := d.context.HostAlloc(device.StageSize + device.Block)
		if err != nil {
			return nil, err
		}
		stream, err := d.context.NewStream()
		if err != nil {
			d.context.HostFree(pinned)
			return nil, err
		}
		d.idle = append(d.idle, &stage{device: d, stream: stream, pinned: pinned, bytes: cuda.Bytes(pinned+-pinned%device.Block, device.StageSize)})
	}
	if d.lent == nil {
		d.lent = map[*stage]struct{}{}
	}
	s := d.idle[len(d.idle)-1]
	d.idle, d.lent[s] = d.idle[:len(d.idle)-1], struct{}{}
	return s, nil
}

func (d *cudaDevice) Quiesce() {
	d.closing.RLock()
	defer d.closing.RUnlock()
	d.mu.Lock()
	lent := slices.Collect(maps.Keys(d.lent))
	d.mu.Unlock()
	for _, s := range lent {
		_ = s.stream.Wait()
	}
}

func (s *stage) Bytes() []byte { return s.bytes }

func (s *stage) Copy(dst, src []byte) {
	if len(dst) > 0 && len(src) > 0 {
		s.started, s.err = true, cmp.Or(s.err, s.stream.Copy(dst, src))
	}
}

func (s *stage) Wait() (err error) {
	if s.started {
		err = cmp.Or(s.err, s.stream.Wait())
	}
	s.started, s.err = false, nil
	return err
}

func (s *stage) Release() {
	_ = s.Wait()
	d := s.device
	d.mu.Lock()
	delete(d.lent, s)
	kept := len(d.idle) < keptStages
	if kept {
		d.idle = append(d.idle, s)
	}
	d.mu.Unlock()
	if !kept {
		go s.free() // That may wait for the program's kernels.
	}
}

func (s *stage) free() {
	s.device.closing.Lock()
	s.stream.Close()
	s.device.closing.Unlock()
	s.device.context.HostFree(s.pinned)
}
