package facts

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// A Host is what one machine or one container has.
type Host struct {
	Name     string
	Devices  []*Device
	Links    []*Link
	PCI      []*Function
	Mounts   []Mount
	Mappings []Mapping
	Domains  []*Domain // libfabric's
	BAR1     Value[int64]
	Shm      Space
	Listings map[List]*Listing
}

// A List names one of a host's Listings.
type List string

// The lists. Those that are folders have their paths.
const (
	Modules      List = "modules"
	VerbsDevices List = "devices that libibverbs lists"
	Interfaces   List = "interfaces"
	Functions    List = "PCI functions"
	KernelRDMA   List = "/sys/class/infiniband"
	KernelVerbs  List = "/sys/class/infiniband_verbs"
	KernelMisc   List = "/sys/class/misc"
	DeviceFiles  List = "/dev/infiniband"
)

// A Listing is the names that were shown, and the views that would have shown others.
type Listing struct {
	Names map[string]Quote
	Views []View
}

// A View is a command whose output is all there. It shows what passes each of its filters.
type View struct {
	Filters []*regexp.Regexp
	Quote   Quote
}

// Has returns the line that shows a name which begins with any of the prefixes.
func (h *Host) Has(list List, prefixes ...string) Quote {
	var first string
	l := h.Listings[list]
	if l == nil {
		return ""
	}
	for name := range l.Names {
		if slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(name, p) }) && (first == "" || name < first) {
			first = name
		}
	}
	return l.Names[first]
}

// Lacks returns the command that would have shown such a name, if none was shown.
func (h *Host) Lacks(list List, prefixes ...string) Quote {
	if h.Has(list, prefixes...) != "" {
		return ""
	}
	return h.Covers(list, prefixes...)
}

// Covers returns a command that would show any one of the lines.
func (h *Host) Covers(list List, lines ...string) Quote {
	if l := h.Listings[list]; l != nil {
		for _, v := range l.Views {
			for _, line := range lines {
				if !slices.ContainsFunc(v.Filters, func(f *regexp.Regexp) bool { return !f.MatchString(line) }) {
					return v.Quote
				}
			}
		}
	}
	return ""
}

// A Device is an RDMA device.
type Device struct {
	Name, Model string
	Vendor      int64
	Virtual     bool
	ODP         Value[bool]
	Reads       Value[bool]
	Ports       []*Port
	Quote       Quote
}

const amazon = 0x1d0f

// EFA reports whether it is an Elastic Fabric Adapter.
func (d *Device) EFA() bool { return d.Vendor == amazon || strings.HasPrefix(d.Name, "efa") }

// Software reports whether the kernel emulates it.
func (d *Device) Software() bool {
	return d.Virtual || strings.HasPrefix(d.Name, "rxe") || strings.HasPrefix(d.Name, "siw")
}

// The states of a port, and its link layers.
const (
	Down, Init, Active   = "down", "init", "active"
	InfiniBand, Ethernet = "infiniband", "ethernet"
)

// A Port is one of a device's.
type Port struct {
	Device          *Device
	Number          int
	State, Physical Value[string]
	Layer           string
	MTU             Value[int]
	// Gbps is of the whole link, and Lane of each of Width lanes. The best are what it could do.
	Gbps, Lane, BestLane Value[float64]
	Width, BestWidth     Value[int]
	Link                 Value[string] // its network interface
	NoCarrier            Quote         // on that interface
	GIDs                 []GID
	Sent, Received       Value[int64] // packets
}

// A GID is an entry of a port's table.
type GID struct {
	Index   int
	Address netip.Addr
	Version int // of RoCE, or 0
	Quote   Quote
}

// A Link is a network interface.
type Link struct {
	Name       string
	InfiniBand bool
	Off        bool // it has not been brought up
	Addresses  []Value[netip.Prefix]
	// Whole says that its addresses would have been shown.
	Whole bool
	Quote Quote
}

// The kinds of PCI function.
const (
	Adapter = "adapter" // that can do RDMA
	GPU     = "gpu"
	Bridge  = "bridge"
	Other   = "other"
)

// A Function is a PCI function. Its Kind is "" where its heading was not shown.
type Function struct {
	Address, Kind string
	// Module is the one that gives an adapter its RDMA device.
	Module       string
	Best, Actual PCIeLink
	Redirects    Quote // ACS
	Quote        Quote
}

// A PCIeLink has a speed in GT/s.
type PCIeLink struct {
	Speed      float64
	Width      int
	Downgraded bool
	Quote      Quote
}

// A Mount is a file system. Options is nil where they were not shown.
type Mount struct {
	Source, Point, Type string
	Options             []string
	Quote               Quote
}

// A Mapping is a range of a process's memory.
type Mapping struct {
	From, To         uint64
	Writable, Shared bool
	File             string
	Quote            Quote
}

// A Domain is one entry of fi_info's.
type Domain struct {
	Provider, Name string
	// Sifted says that fi_info was asked for only some kinds of endpoint, or that its output is cut.
	Sifted bool
	Quote  Quote
}

// Space is a file system's, in bytes.
type Space struct {
	Size, Free int64
	Quote      Quote
}
