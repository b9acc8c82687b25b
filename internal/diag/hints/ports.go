package hints

import (
	"cmp"
	"fmt"
	"io/fs"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/host"
)

// portFindings names the RDMA ports that the hints could use, and that have no IP address.
func (e explainer) portFindings() (found []diag.Finding) {
	other := func(name string) bool { return name != "verbs" && !isLayer(name) }
	// Datagrams, and ofi_rxd over them, need no address.
	if slices.ContainsFunc(e.named(), other) || e.hidden("verbs") || e.Hints.get(endpoint).value == datagrams || slices.Contains(e.named(), "ofi_rxd") {
		return nil
	}
	ports, _ := fs.Glob(e.machine, "sys/class/infiniband/*/ports/*")
	for _, port := range ports {
		device := path.Base(path.Dir(path.Dir(port)))
		if !e.wants(device) || e.machine.Adapter(device).Driver == "efa" || !strings.Contains(e.machine.Text(port+"/state"), "ACTIVE") {
			continue
		}
		number, _ := strconv.Atoi(path.Base(port))
		links := InterfacesByPort(e.machine, device)[number]
		if slices.ContainsFunc(links, hasAddress) {
			continue
		}
		lack := "has no network interface"
		fix := "modprobe ib_ipoib, and bring the new interface up with an IP address, at both ends"
		if links != nil {
			lack = "is active, but its interface " + links[0] + " has no IP address"
			fix = fmt.Sprintf("ip address add ADDRESS/PREFIX dev %s, and ip link set %[1]s up, at both ends", links[0])
		}
		effect := "verbs offers no FI_EP_MSG there, and ofi_rxm no FI_EP_RDM"
		if slices.Contains(e.connected(), device) {
			effect = "verbs can use it only at a link-local address, or as FI_SOCKADDR_IB"
		}
		evidence := fmt.Sprintf("port %d of %s %s, so %s", number, device, lack, effect)
		found = append(found, diag.Finding{ID: diag.RDMANetdevNoIP, Evidence: evidence, Fix: fix})
	}
	return found
}

// wants reports whether the hints allow a device.
func (e explainer) wants(device string) bool {
	return strings.TrimSuffix(cmp.Or(e.Hints.get(domain).name, device), "-xrc") == device
}

// connected returns the devices on which verbs has connected endpoints with the program's kind of address.
func (e explainer) connected() (devices []string) {
	for _, o := range e.ask(withAllModes(e.Hints.only(func(h hint) bool { return h.field == format }))) {
		if o.Provider == "verbs" && o.endpoint == connected {
			devices = append(devices, o.Domain)
		}
	}
	return devices
}

// InterfacesByPort returns the names of an RDMA device's network interfaces, with their VLANs and partitions, by port number.
func InterfacesByPort(m host.Machine, device string) map[int][]string {
	dir := "sys/class/infiniband/" + device
	names := map[int][]string{}
	add := func(port int, name string) {
		if name != "" {
			names[port] = append(names[port], name)
		}
	}
	// A RoCE port names its interfaces in its GID table.
	files, _ := fs.Glob(m, dir+"/ports/*/gid_attrs/ndevs/*")
	for _, file := range files {
		port, _ := strconv.Atoi(path.Base(path.Join(file, "../../..")))
		add(port, m.Text(file))
	}
	// A software device has one port, and names its interface as its parent.
	add(1, m.Text(dir+"/parent"))
	// IP over InfiniBand shares the adapter, and counts its ports from 0.
	files, _ = fs.Glob(m, dir+"/device/net/*/dev_port")
	for _, file := range files {
		if index, err := strconv.Atoi(m.Text(file)); err == nil {
			add(index+1, path.Base(path.Dir(file)))
		}
	}
	return names
}

// hasAddress reports whether an interface has an IP address other than the link-local one that every interface gets.
func hasAddress(name string) bool {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return false
	}
	addresses, _ := link.Addrs()
	return slices.ContainsFunc(addresses, func(a net.Addr) bool {
		ip, ok := a.(*net.IPNet)
		return ok && !ip.IP.IsLinkLocalUnicast()
	})
}
