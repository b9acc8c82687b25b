package live

import (
	"net"
	"net/netip"
	"path"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// readPCI records the RDMA adapters, the GPUs, and the switch ports that redirect peer-to-peer traffic.
func (e *examiner) readPCI() {
	functions := e.glob("sys/bus/pci/devices/*")
	if functions == nil {
		return
	}
	e.endSection()
	e.quote("/sys/bus/pci/devices: %d functions", len(functions))
	e.AddView(facts.Functions, facts.View{Quote: e.Quote})
	for _, dir := range functions {
		vendor := strings.TrimPrefix(e.machine.Text(dir+"/vendor"), "0x")
		device := strings.TrimPrefix(e.machine.Text(dir+"/device"), "0x")
		kind, module := classify(e.machine.Text(dir+"/class"), vendor, device, e.machine.Driver(dir))
		switch {
		case module != "":
			e.quote("/%s: adapter %s:%s for %s", dir, vendor, device, module)
			e.AddFunction(path.Base(dir), kind, module)
		case kind != facts.Other:
			e.quote("/%s: %s %s:%s", dir, kind, vendor, device)
			e.AddFunction(path.Base(dir), kind, "")
		case e.machine.Redirects(dir):
			e.quote("/%s: bridge with ACS redirection", dir)
			e.AddFunction(path.Base(dir), facts.Bridge, "").Redirects = e.Quote
		}
	}
}

// classify returns the kind of a PCI function and, for an adapter that it knows, the kernel module that gives it RDMA.
func classify(class, vendor, device, driver string) (kind, module string) {
	const (
		mellanox, amazon, nvidia             = "15b3", "1d0f", "10de"
		network, infiniBand, fabric, display = "0x02", "0x0207", "0x0208", "0x03"
	)
	switch {
	case vendor == mellanox && strings.HasPrefix(class, network) && driver == "mlx4_core":
		return facts.Adapter, "mlx4_ib"
	case vendor == mellanox && strings.HasPrefix(class, network):
		return facts.Adapter, "mlx5_ib"
	case vendor == amazon && strings.HasPrefix(device, "efa"):
		return facts.Adapter, "efa"
	case strings.HasPrefix(class, fabric) || driver == "hfi1":
		return facts.Adapter, "hfi1"
	case strings.HasPrefix(class, infiniBand):
		return facts.Adapter, ""
	case vendor == nvidia && strings.HasPrefix(class, display):
		return facts.GPU, ""
	}
	return facts.Other, ""
}

// readDevices records the RDMA devices and their ports. It returns the names of the network interfaces that they use.
func (e *examiner) readDevices() (interfaces map[string]bool) {
	interfaces = map[string]bool{}
	for _, dir := range e.glob("sys/class/infiniband/*") {
		e.endSection()
		e.readFiles(dir+"/hca_type", dir+"/parent", dir+"/device/vendor", dir+"/device/*_link_speed", dir+"/device/*_link_width", dir+"/device/iommu_group/type")
		interfaces[e.machine.Text(dir+"/parent")] = true
		for _, port := range e.glob(dir + "/ports/*") {
			e.readFiles(port+"/state", port+"/phys_state", port+"/link_layer", port+"/rate")
			if e.machine.Adapter(path.Base(dir)).Driver == "efa" {
				e.readFiles(port + "/hw_counters/[tr]x_pkts")
			}
			// Only the RoCE GIDs that are in use name an interface.
			for _, file := range e.glob(port + "/gid_attrs/ndevs/*") {
				name := e.machine.Text(file)
				if name == "" {
					continue
				}
				interfaces[name] = true
				gid := port + "/gids/" + path.Base(file)
				e.addFile(gid, e.mask.gid(e.machine.Text(gid)))
				e.readFiles(port+"/gid_attrs/types/"+path.Base(file), file)
			}
		}
		for _, file := range e.glob(dir + "/device/net/*/dev_port") {
			e.readFiles(file)
			interfaces[path.Base(path.Dir(file))] = true
		}
	}
	return interfaces
}

// readInterfaces records the given network interfaces, their VLANs, and those of IP over InfiniBand.
// It leaves out the rest, because a host that runs containers has hundreds.
func (e *examiner) readInterfaces(wanted map[string]bool) {
	const ipoibAddressLen = 20
	if len(wanted) == 0 {
		return
	}
	links, _ := net.Interfaces()
	for _, l := range links {
		parent, _, _ := strings.Cut(l.Name, ".")
		infiniBand := len(l.HardwareAddr) == ipoibAddressLen
		if !infiniBand && !wanted[parent] {
			continue
		}
		state := "down"
		if l.Flags&net.FlagUp != 0 {
			state = "up"
		}
		if infiniBand {
			state += ", on InfiniBand"
		}
		e.endSection()
		e.quote("network interface %s is %s, with MTU %d", l.Name, state, l.MTU)
		link := e.SelectLink(l.Name)
		link.Off = l.Flags&net.FlagUp == 0
		link.InfiniBand = link.InfiniBand || infiniBand
		link.Complete = true

		addresses, _ := l.Addrs()
		for _, a := range addresses {
			if p, err := netip.ParsePrefix(a.String()); err == nil {
				masked := netip.PrefixFrom(e.mask.address(p.Addr()), p.Bits())
				e.quote("network interface %s has the address %s", l.Name, masked)
				e.AddAddress(masked)
			}
		}
	}
}
