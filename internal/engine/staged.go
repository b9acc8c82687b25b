package engine

import (
	"github.com/yonder-rdma/yonder/internal/memory/device"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// stride is how much of a read is fetched from a GPU while the last is being sent.
const stride = 128 << 10

// staged is the part of a transfer whose region is a GPU's. The stream then uses a stage, in which the payloads lie end to end.
type staged struct {
	stage  device.Stage
	places []uint64 // of the operations, in the region
	copied int      // bytes of the payload whose copies have begun
}

func (t *transfer) beginStaged(places []uint64) {
	var err error
	if t.stage, err = t.region.Memory.GPU.Stage(); err != nil {
		t.trailer.FailAll(t.Count, wire.GPUFailed)
		t.region = nil
		return
	}
	t.places = append(places[:0], t.offs...)
	for i, off := range t.places {
		if status := memops.Check(t.region.Bytes, t.size, t.Frame, off); status != wire.OK {
			t.trailer.Fail(i, status)
		}
		t.offs[i] = uint64(i * t.Size)
	}
	t.size = int64(t.total())
	if t.sending() {
		t.ready = 0
	}
}

// copyUpTo begins the copies between the stage and the pinned region.
func (t *transfer) copyUpTo(end int) {
	for t.copied < end {
		i, skip := t.copied/t.Size, t.copied%t.Size
		host := t.stage.Bytes()[t.copied:min(end, (i+1)*t.Size)]
		t.copied += len(host)
		switch {
		case t.trailer.Failed(i):
		case t.sending():
			t.stage.Copy(host, t.region.Bytes[t.places[i]:][skip:])
		default:
			t.stage.Copy(t.region.Bytes[t.places[i]:][skip:], host)
		}
	}
}

// fetch makes more of a read ready, if all that was has been sent, and has the next on its way.
func (t *transfer) fetch() {
	if t.at < t.ready {
		return
	}
	t.copyUpTo(min(t.ready+stride, t.total()))
	t.settle(t.ready)
	t.ready = t.copied
	t.copyUpTo(min(t.ready+2*stride, t.total()))
}

// settle waits for the copies, and if any has failed, so have the operations from a byte on.
func (t *transfer) settle(from int) {
	if t.stage.Wait() != nil {
		for i := from / t.Size; i < t.Count; i++ {
			t.fail(i, wire.GPUFailed)
		}
	}
}

func (t *transfer) endStaged() {
	if t.stage == nil {
		return
	}
	if t.receiving() {
		t.settle(0)
	}
	t.stage.Release()
	t.stage = nil
}
