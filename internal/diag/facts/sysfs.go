package facts

import (
	"cmp"
	"net/netip"
	"path"
	"regexp"
	"strconv"
	"strings"
)

// This file interprets the small files of sysfs and procfs, whether they were read on this machine or pasted.
// Tools such as ibstat print many of the same values, so their readers use the methods for ports too.

var (
	deviceFile  = regexp.MustCompile(`^/sys/class/infiniband/([^/]+)/(?:ports/(\d)/)?(.+)`)
	portState   = regexp.MustCompile(`^(?:\d: ?|port_)?(down|offline|init|armed|active)`)
	portRate    = regexp.MustCompile(`^([\d.]+)(?: gb/sec \((\d+)x)?`)
	firstNumber = regexp.MustCompile(`0x[[:xdigit:]]+|\d+(?:\.\d+)?`)
)

// Number returns the first decimal or hexadecimal number in a text, or 0.
func Number(text string) float64 {
	text = firstNumber.FindString(text)
	if n, err := strconv.ParseInt(text, 0, 64); err == nil && strings.HasPrefix(text, "0x") {
		return float64(n)
	}
	x, _ := strconv.ParseFloat(text, 64)
	return min(x, 1<<53)
}

// Int returns the whole part of Number.
func Int(text string) int { return int(Number(text)) }

// Size returns the bytes in a size such as "1,5g". A number with no suffix counts units.
func Size(text string, unit int64) int64 {
	if i := strings.IndexAny(text, "kmgt"); i >= 0 {
		unit = 1 << (10 * (1 + strings.IndexByte("kmgt", text[i])))
	}
	return int64(min(Number(strings.Replace(text, ",", ".", 1))*float64(unit), 1<<62))
}

// LargestNumber returns the largest of the first 16 numbers in a text, or 0.
func LargestNumber(text string) (largest float64) {
	for _, n := range firstNumber.FindAllString(text, 16) {
		largest = max(largest, Number(n))
	}
	return largest
}

// AddFile records one line of the kernel file with an absolute name.
// It reports whether it knows the file and the value could be its content.
func (r *Recorder) AddFile(name, value string) bool {
	if m := deviceFile.FindStringSubmatch(name); m != nil && len(value) < 60 {
		r.SelectDevice(m[1])
		if m[2] != "" {
			r.SelectPort(Int(m[2]))
		}
		r.AddName(KernelRDMA, m[1])
		r.addDeviceFile(m[3], value)
		return true
	}
	base := path.Base(name)
	switch {
	case base == "ptrace_scope" && len(value) == 1:
		r.Set(PtraceScope, value)
	case base == "transport" && strings.Contains(name, "nvme"):
		r.Note(OnNVMe)
		if value != "pcie" {
			r.Note(OnNVMeOF)
		}
	case base == "type" && strings.Contains(name, "iommu_group"):
		if strings.HasPrefix(value, "DMA") {
			r.Note(IOMMUTranslates)
		} else {
			r.Note(IOMMUPassesThrough)
		}
	case base == "persistence_domain":
		r.Note(OnPersistentMemory)
		if value == "memory_controller" {
			r.Note(OnADR)
		}
	case base == "uevent" && strings.Contains(name, "/dax") && value == "DRIVER=kmem":
		r.Note(SystemRAM)
		r.Set(DAXDevice, path.Base(path.Dir(name)))
	default:
		return false
	}
	return true
}

// addDeviceFile records a file whose name is relative to the current device or port.
func (r *Recorder) addDeviceFile(name, value string) {
	lower := strings.ToLower(value)
	dir, base := path.Split(name)
	switch {
	case name == "state":
		if state := ParseState(lower); state != "" {
			r.CurrentPort().State = Quoted(r, state)
		}
	case name == "phys_state":
		r.SetPhysicalState(lower)
	case name == "rate":
		r.SetRate(lower)
	case name == "link_layer":
		r.SetLayer(lower)
	case name == "hca_type":
		r.Device.Model = lower
	case name == "parent":
		r.Device.Virtual = true
		r.SelectPort(1).Link = Quoted(r, value)
	case name == "device/vendor":
		r.Device.Vendor = Int(lower)
	case dir == "gids/":
		r.SetGID(Int(base), value, 0)
	case dir == "gid_attrs/types/":
		r.SetGID(Int(base), "", Int(lower))
	case dir == "gid_attrs/ndevs/" && !r.CurrentPort().Link.Shown():
		r.Port.Link = Quoted(r, value)
	case strings.HasPrefix(dir, "device/net/") && base == "dev_port": // It counts ports from 0.
		if p := r.SelectPort(Int(value) + 1); !p.Link.Shown() {
			p.Link = Quoted(r, path.Base(dir))
		}
	case base == "tx_pkts":
		r.CurrentPort().Sent = Quoted(r, Int(value))
	case base == "rx_pkts":
		r.CurrentPort().Received = Quoted(r, Int(value))
	case strings.HasSuffix(base, "_link_speed"):
		r.pcieLink(base).Speed = Number(value)
	case strings.HasSuffix(base, "_link_width"):
		r.pcieLink(base).Width = Int(value)
	}
}

// pcieLink returns the link that a file such as max_link_speed describes, and gives it the current quote.
// The path holds no PCI address, so the function is named after the RDMA device.
func (r *Recorder) pcieLink(file string) *PCIeLink {
	f := r.SelectFunction(r.Device.Name)
	f.Kind = Adapter
	link := &f.Actual
	if strings.HasPrefix(file, "max") {
		link = &f.Best
	}
	link.Quote = r.Quote
	return link
}

// ParseState returns Down, Init or Active for a port's state in any tool's lower-case spelling, and otherwise "".
func ParseState(value string) string {
	m := portState.FindStringSubmatch(value)
	switch {
	case m == nil:
		return ""
	case m[1] == "offline":
		return Down
	case m[1] == "armed":
		return Active
	}
	return m[1]
}

// SetPhysicalState records the current port's physical state from a value such as "5: linkup".
func (r *Recorder) SetPhysicalState(value string) {
	r.CurrentPort().Physical = Quoted(r, strings.Trim(strings.ReplaceAll(value, "_", ""), "0123456789:() "))
}

// SetLayer records the current port's link layer from a value in lower case.
func (r *Recorder) SetLayer(value string) {
	if strings.HasPrefix(value, "eth") {
		r.CurrentPort().Layer = Ethernet
	} else if strings.HasPrefix(value, "infiniband") || value == "ib" {
		r.CurrentPort().Layer = InfiniBand
	}
}

// SetRate records the current port's speed from a value such as "100" or "100 gb/sec (4x edr)".
func (r *Recorder) SetRate(value string) {
	m := portRate.FindStringSubmatch(value)
	if m == nil {
		return
	}
	p := r.CurrentPort()
	p.Gbps = Quoted(r, Number(m[1]))
	if m[2] != "" {
		p.Width = Quoted(r, Int(m[2]))
		p.Lane = Quoted(r, p.Gbps.Is/max(Number(m[2]), 1))
	}
}

// SetGID records an entry of the current port's GID table. An empty address or a version of 0 leaves that part as it was.
func (r *Recorder) SetGID(index int, address string, version int) {
	p := r.CurrentPort()
	g := findOrAdd(&p.GIDs, maxGIDs, &GID{Index: index, Quote: r.Quote}, func(g *GID) bool { return g.Index == index })
	if a, err := netip.ParseAddr(address); err == nil {
		g.Address = a.Unmap()
	}
	g.Version = cmp.Or(version, g.Version)
}
