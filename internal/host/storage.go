package host

import (
	"fmt"
	"path"
	"regexp"

	"golang.org/x/sys/unix"
)

// The persistence domains, as the kernel names them. A platform may also claim none.
const (
	MemoryController = "memory_controller" // ADR: what has left the CPU's caches is safe
	CPUCache         = "cpu_cache"         // eADR: so is what is in them
)

// A Device is a block device or a DAX device.
type Device struct {
	Name     string // the kernel's
	Volatile bool   // it is ordinary memory
	// DAX marks a DAX device, whose mappings begin and end on multiples of Align.
	DAX         bool
	Size, Align int64
	// Domain is the persistence domain of persistent memory, or "".
	Domain string
	// DeepFlush is the file that empties the memory controller's queues, if the platform has one.
	// Queued says that writes are durable only after that flush.
	DeepFlush string
	Queued    bool
}

var ramDisk = regexp.MustCompile(`^z?ram\d`)

// BlockDevice describes the block device with a number, as far as sysfs does.
func (m Machine) BlockDevice(number uint64) Device {
	dir := m.deviceDir("block", number)
	d := Device{Name: path.Base(dir)}
	m.findRegion(&d, dir)
	d.Volatile = d.Volatile || ramDisk.MatchString(d.Name)
	return d
}

// CharDevice is BlockDevice for a character device.
func (m Machine) CharDevice(number uint64) Device {
	dir := m.deviceDir("char", number)
	d := Device{Name: path.Base(dir), DAX: path.Base(m.follow(dir+"/subsystem")) == "dax"}
	d.Size, _ = m.number(dir + "/size")
	for _, file := range []string{"/align", "/../dax_region/align"} { // Kernels before 5.10 have only the second.
		if d.Align == 0 {
			d.Align, _ = m.number(path.Clean(dir + file))
		}
	}
	// A DAX device in no region of NVDIMMs is memory that firmware has set aside, or CXL's.
	if !m.findRegion(&d, dir) {
		d.Volatile = true
	}
	return d
}

func (m Machine) deviceDir(kind string, number uint64) string {
	return m.follow(fmt.Sprintf("sys/dev/%s/%d:%d", kind, unix.Major(number), unix.Minor(number)))
}

// findRegion adds what is known of the region of NVDIMMs above a device, and reports whether there is one.
func (m Machine) findRegion(d *Device, dir string) bool {
	for dir = "/" + dir; dir != "/"; dir = path.Dir(dir) {
		kind := m.Text(dir + "/devtype")
		if kind != "nd_pmem" && kind != "nd_volatile" {
			continue
		}
		d.Volatile = kind == "nd_volatile"
		if domain := m.Text(dir + "/persistence_domain"); domain == MemoryController || domain == CPUCache {
			d.Domain = domain
		}
		if needed, ok := m.number(dir + "/deep_flush"); ok {
			d.DeepFlush = dir + "/deep_flush"
			d.Queued = needed != 0
		}
		return true
	}
	return false
}
