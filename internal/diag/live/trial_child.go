package live

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/sys/dl"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
)

// aboveDefaultLimits is more than any memlock limit that a distribution or a container sets by default.
const aboveDefaultLimits = 65 << 20

// Try is the body of the trial's process. It opens each RDMA device, registers memory with it, and
// registers the file if one is named. It writes its results to out, and sends nothing on the network.
func Try(out io.Writer, file string) {
	c := child{out}
	if dl.Possible {
		c.tryDevices(file)
	}
	c.state(trialDone)
}

// A child is the trial's end of the pipe to its parent.
type child struct{ out io.Writer }

// send begins a new line first, in case a library has left one unfinished.
func (c child) send(ev event) {
	line, _ := json.Marshal(ev)
	fmt.Fprintf(c.out, "\n%s\n", line)
}

func (c child) state(s facts.Statement, values ...any) { c.send(event{Statement: s, Values: values}) }

func (c child) fail(call facts.Call, what string, err error) {
	errno, _ := errors.AsType[syscall.Errno](err)
	c.send(event{callFailed, []any{what, err.Error()}, facts.Failure{Call: call, Errno: errno}})
}

func (c child) tryDevices(file string) {
	c.state(stepBegins, "loading libibverbs")
	if err := ibv.Load(); err != nil {
		c.state(facts.VerbsNotLoaded, err.Error())
		return
	}
	c.state(stepBegins, "ibv_get_device_list")
	found := false
	err := ibv.EachDevice(func(d *ibv.Device) {
		found = true
		c.tryDevice(d, file)
	})
	if err != nil {
		c.fail(facts.ListDevices, "listing the devices", err)
	} else if !found {
		c.state(facts.VerbsListsNone)
	}
}

func (c child) tryDevice(d *ibv.Device, file string) {
	name := d.Name()
	c.state(stepBegins, "the calls on "+name)
	c.state(facts.VerbsLists, name)
	device, err := d.Open()
	if err != nil {
		c.fail(facts.OpenDevice, "opening "+name, err)
		return
	}
	defer device.Close()
	attr, err := device.Query()
	if err != nil {
		c.fail("", "querying "+name, err)
		return
	}
	c.state(facts.DeviceAttributes, name, fmt.Sprintf("%#x", attr.Vendor), fmt.Sprint(attr.MaxSGERead))
	pd, err := device.NewPD()
	if err != nil {
		c.fail("", "allocating a protection domain on "+name, err)
		return
	}
	defer pd.Close()
	c.tryMemory(pd, name)
	c.tryFile(pd, name, file, attr.ODP&ibv.ODPSupported != 0)
}

func (c child) tryMemory(pd *ibv.PD, device string) {
	size := os.Getpagesize()
	if _, _, limited := host.This.Memlock(); limited {
		size = aboveDefaultLimits
	}
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return
	}
	defer unix.Munmap(b)
	if err := register(pd, b, ibv.LocalWrite); err != nil {
		c.fail(facts.Register, fmt.Sprintf("pinning %d KiB on %s", size>>10, device), err)
	}
}

// tryFile registers the file's first page. It asks only for reading, because pinning for writing marks a file as changed.
func (c child) tryFile(pd *ibv.PD, device, file string, hasODP bool) {
	mapped, err := memory.MapFile(file, false)
	if err != nil {
		return
	}
	defer mapped.Free()
	page := mapped.Bytes[:min(len(mapped.Bytes), os.Getpagesize())]
	if len(page) == 0 {
		return
	}
	err = register(pd, page, 0)
	switch {
	case err == nil:
		c.state(facts.FilePinned, device)
	case hasODP && register(pd, page, ibv.OnDemand) == nil:
		c.state(facts.FilePinnedOnDemand, device)
	default:
		c.fail(facts.Register, "pinning the file on "+device, err)
	}
}

func register(pd *ibv.PD, b []byte, access ibv.Access) error {
	mr, err := pd.Register(b, access)
	if err == nil {
		mr.Close()
	}
	return err
}
