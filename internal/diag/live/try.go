package live

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/sys/dl"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
)

// largeTrial is more than the limits on locked memory that are set by default.
const largeTrial = 65 << 20

// Try opens each device and registers memory with it, and the file if one is named. It sends nothing.
func Try(out io.Writer, file string) {
	defer fmt.Fprintln(out, "\n"+finished)
	if !dl.Possible {
		return
	}
	fmt.Fprintln(out, "step: loading libibverbs")
	if err := ibv.Load(); err != nil {
		fmt.Fprintf(out, "Failed to open libibverbs: %v\n", err)
		return
	}
	fmt.Fprintln(out, "step: ibv_get_device_list\n$ ibv_devinfo -v")
	var results []string
	found := false
	err := ibv.EachDevice(func(d *ibv.Device) {
		fmt.Fprintf(out, "step: the calls on %s\nhca_id: %[1]s\n", d.Name())
		results, found = append(results, tryDevice(out, d, file)...), true
	})
	if err != nil {
		fmt.Fprintf(out, "Failed to get IB devices list: %v\n", err)
	} else if !found {
		fmt.Fprintln(out, "No IB devices found")
	}
	for _, line := range results {
		fmt.Fprintf(out, "\ntrial: %s\n", line)
	}
}

func tryDevice(out io.Writer, d *ibv.Device, file string) (results []string) {
	failed := func(what string, err error) []string {
		return append(results, fmt.Sprintf("%s failed on %s: %v", what, d.Name(), err))
	}
	device, err := d.Open()
	if err != nil {
		return failed("opening", err)
	}
	defer device.Close()
	attr, err := device.Query()
	if err != nil {
		return failed("a query", err)
	}
	fmt.Fprintf(out, "vendor_id: %#x\nmax_sge_rd: %d\n", attr.Vendor, attr.MaxSGERead)
	pd, err := device.NewPD()
	if err != nil {
		return failed("a protection domain", err)
	}
	defer pd.Close()
	register := func(b []byte, a ibv.Access) error {
		mr, err := pd.Register(b, a)
		if err == nil {
			mr.Close()
		}
		return err
	}
	size := largeTrial
	if _, _, limited := host.This.Memlock(); !limited {
		size = os.Getpagesize()
	}
	if b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err == nil {
		defer unix.Munmap(b)
		if err := register(b, ibv.LocalWrite); err != nil {
			results = failed(fmt.Sprintf("pinning %d KiB", size>>10), err)
		}
	}
	m, err := memory.MapFile(file, false)
	if err != nil {
		return results
	}
	defer m.Free()
	// Pinning for writing would count as a change to the file.
	if page := m.Bytes[:min(len(m.Bytes), os.Getpagesize())]; len(page) == 0 {
		return results
	} else if err = register(page, 0); err == nil {
		return append(results, "the file registers with "+d.Name())
	} else if attr.ODP&ibv.ODPSupported != 0 && register(page, ibv.OnDemand) == nil {
		return append(results, "the file registers on demand with "+d.Name())
	}
	return failed("pinning the file", err)
}
