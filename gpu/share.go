package gpu

import (
	"errors"
	"slices"

	"github.com/yonder-rdma/yonder/internal/memory/device"
	"github.com/yonder-rdma/yonder/internal/sys/cuda"
)

// Share names the device by its UUID, since each process numbers them in its own way.
func (d *cudaDevice) Share(allocation []byte) ([]byte, error) {
	handle, err := d.context.Share(cuda.Pointer(allocation))
	return slices.Concat(d.uuid[:], handle[:]), err
}

// driver is the device.Driver for CUDA.
type driver struct{}

func init() { device.Register(driver{}) }

// Import maps an allocation that another process has given to Share.
func (driver) Import(ticket []byte, size int64) (device.GPU, []byte, func(), error) {
	all, err := devices()
	if err != nil {
		return nil, nil, nil, err
	}
	const uuid = len(cudaDevice{}.uuid)
	i := slices.IndexFunc(all, func(d *cudaDevice) bool {
		return len(ticket) == uuid+len(cuda.Handle{}) && d.uuid == [uuid]byte(ticket)
	})
	if i < 0 {
		return nil, nil, nil, errors.New("this process does not see the owner's GPU")
	}
	d, err := open(i)
	if err != nil {
		return nil, nil, nil, err
	}
	pointer, err := d.context.Open(cuda.Handle(ticket[uuid:]))
	if err != nil {
		return nil, nil, nil, err
	}
	if in, err := cuda.Describe(pointer); err != nil || size <= 0 || uintptr(size) > in.Start+in.Size-pointer {
		d.context.Close(pointer)
		return nil, nil, nil, errors.New("the owner's allocation is smaller than its region")
	}
	return d, cuda.Bytes(pointer, size), func() { d.context.Close(pointer) }, nil
}
