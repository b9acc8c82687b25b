package gpu

import (
	"errors"
	"slices"

	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/sys/cuda"
)

// Share names the device by its UUID, since each process numbers them in its own way.
func (d *device) Share(allocation []byte) ([]byte, error) {
	handle, err := d.context.Share(cuda.Pointer(allocation))
	return slices.Concat(d.uuid[:], handle[:]), err
}

func init() { memory.ImportGPU = importShared }

// importShared maps an allocation that another process has given to Share.
func importShared(ticket []byte, size int64) (*memory.Memory, error) {
	all, err := devices()
	if err != nil {
		return nil, err
	}
	const uuid = len(device{}.uuid)
	i := slices.IndexFunc(all, func(d *device) bool { return len(ticket) == uuid+len(cuda.Handle{}) && d.uuid == [uuid]byte(ticket) })
	if i < 0 {
		return nil, errors.New("this process does not see the owner's GPU")
	}
	d, err := open(i)
	if err != nil {
		return nil, err
	}
	pointer, err := d.context.Open(cuda.Handle(ticket[uuid:]))
	if err != nil {
		return nil, err
	}
	if in, err := cuda.Describe(pointer); err != nil || size <= 0 || uintptr(size) > in.Start+in.Size-pointer {
		d.context.Close(pointer)
		return nil, errors.New("the owner's allocation is smaller than its region")
	}
	return memory.OnGPU(d, cuda.Bytes(pointer, size), func() { d.context.Close(pointer) }), nil
}
