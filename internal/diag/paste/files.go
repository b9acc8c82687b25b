package paste

import (
	"path"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// The small files of sysfs and procfs, as cat or grep shows them.

// readFile reports whether a line is grep's, of such a file.
func (r *reader) readFile(text string) bool {
	if !strings.HasPrefix(text, "/sys/") && !strings.HasPrefix(text, "/proc/") {
		return false
	}
	if m := grepped().FindStringSubmatch(r.long); m != nil && len(m[1]) < len(text) {
		if value := strings.TrimSpace(text[len(m[1])+1:]); value != "" {
			return r.file(m[1], value)
		}
		return r.file(m[1], m[2])
	}
	return false
}

var (
	grepped    = lazy(`^(\S*/[\w.-]+): ?(.*)`)
	deviceFile = lazy(`^/sys/class/infiniband/([^/]+)/(?:ports/(\d)/)?(.+)`)
)

// file reports whether value is what the file holds.
func (r *reader) file(name, value string) bool {
	lower := strings.ToLower(value)
	if m := deviceFile().FindStringSubmatch(name); m != nil && len(value) < 60 {
		r.enter(m[1])
		if m[2] != "" {
			r.enterPort(int(number(m[2])))
		}
		r.list(facts.KernelRDMA, m[1])
		r.deviceFile(m[3], value, lower)
		return true
	}
	switch base := path.Base(name); {
	case base == "ptrace_scope" && len(value) == 1:
		r.set(facts.PtraceScope, value)
	case base == "transport" && strings.Contains(name, "nvme"):
		r.note(facts.OnNVMe)
		if value != "pcie" {
			r.note(facts.OnNVMeOF)
		}
	case base == "type" && strings.Contains(name, "iommu_group"):
		r.note(map[bool]facts.Sign{true: facts.IOMMUTranslates, false: facts.IOMMUPassesThrough}[strings.HasPrefix(value, "DMA")])
	case base == "persistence_domain":
		r.note(facts.OnPersistentMemory)
		if value == "memory_controller" {
			r.note(facts.OnADR)
		}
	case base == "uevent" && strings.Contains(name, "/dax") && value == "DRIVER=kmem":
		r.note(facts.SystemRAM)
		r.set(facts.DAXDevice, path.Base(path.Dir(name)))
	default:
		return false
	}
	return true
}

func (r *reader) deviceFile(name, value, lower string) {
	link := func(best bool) *facts.PCIeLink {
		f := r.enterFunction(r.device.Name)
		f.Kind = facts.Adapter
		if best {
			return &f.Best
		}
		return &f.Actual
	}
	switch dir, base := path.Split(name); {
	case name == "state":
		r.state(lower, false)
	case name == "phys_state":
		physical(r, lower)
	case name == "rate":
		r.rate(lower)
	case name == "link_layer":
		r.layer(lower)
	case name == "hca_type":
		r.device.Model = lower
	case name == "parent":
		r.device.Virtual, r.enterPort(1).Link = true, shown(r, value)
	case name == "device/vendor":
		r.device.Vendor = int64(number(lower))
	case dir == "gids/":
		r.gid(int(number(base)), value, 0)
	case dir == "gid_attrs/types/":
		r.gid(int(number(base)), "", int(number(lower)))
	case dir == "gid_attrs/ndevs/" && !r.thePort().Link.Shown():
		r.thePort().Link = shown(r, value)
	case strings.HasPrefix(dir, "device/net/") && base == "dev_port":
		if p := r.enterPort(int(number(value)) + 1); !p.Link.Shown() {
			p.Link = shown(r, path.Base(dir))
		}
	case base == "tx_pkts":
		r.thePort().Sent = shown(r, int64(number(value)))
	case base == "rx_pkts":
		r.thePort().Received = shown(r, int64(number(value)))
	case strings.HasSuffix(base, "_link_speed"):
		l := link(strings.HasPrefix(base, "max"))
		l.Speed, l.Quote = number(value), r.quote
	case strings.HasSuffix(base, "_link_width"):
		l := link(strings.HasPrefix(base, "max"))
		l.Width, l.Quote = int(number(value)), r.quote
	}
}
