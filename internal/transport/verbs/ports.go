package verbs

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/finding"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// The types of address, best first.
const (
	infiniBand = "infiniband"
	roceV2     = "roce-v2"
	iWARP      = "iwarp"
	roceV1     = "roce-v1"
)

// Limits on an offer.
const (
	maxEndpoints = 128
	maxOfOnePort = 6
)

// A Port is the state of one of a device's ports.
type Port struct {
	Number    int       `json:"number"`
	State     string    `json:"state"`
	Link      string    `json:"link"`
	Gbps      float64   `json:"gbps"`
	MTU       int       `json:"mtu"`
	LID       uint16    `json:"lid"`
	Addresses []Address `json:"addresses"` // best first
	// Passed lists the operations that have passed a trial through the port and back.
	Passed  []string         `json:"passed"`
	Refusal *finding.Finding `json:"refusal,omitempty"`
}

// An Address is an entry in a port's table of GIDs, or on iWARP an IP address of its interface.
type Address struct {
	Index     int          `json:"index"`
	Type      string       `json:"type"`
	Address   netip.Prefix `json:"address"`
	Interface string       `json:"interface,omitempty"`
}

// An endpoint is one of this end's.
type endpoint struct {
	wire.Endpoint
	device *device
	index  int
}

func portName(e wire.Endpoint) string { return fmt.Sprint(e.Device, ":", e.Port) }

// look opens the devices that are allowed and not yet open. It returns all that
// are, and why others could not be. The caller holds looking.
func (n *node) look() (devices []*device, refusals []finding.Finding) {
	if err := host.This.WhyNoRDMA(); err != nil {
		return nil, []finding.Finding{finding.Of(err)}
	}
	name := host.This.Name()
	if err := ibv.Load(); err != nil {
		return nil, []finding.Finding{found("verbs-library-missing", "%s has an RDMA device, but: %v", name, err)}
	}
	var listed []string
	err := ibv.EachDevice(func(entry *ibv.Device) {
		listed = append(listed, entry.Name())
		if n.Devices != nil && !slices.ContainsFunc(n.Devices, func(c transport.Choice) bool { return c.Device == entry.Name() }) {
			return
		}
		switch d, err := n.open(entry); {
		case errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist):
			refusals = append(refusals, host.NoDeviceFile(fmt.Sprintf("%s on %s: %v", entry.Name(), name, err)))
		case err != nil:
			refusals = append(refusals, finding.Of(fmt.Errorf("%s on %s: %w", entry.Name(), name, err)))
		default:
			devices = append(devices, d)
		}
	})
	switch {
	case err != nil:
		refusals = append(refusals, finding.Of(fmt.Errorf("%s: %w", name, err)))
	case listed == nil:
		refusals = append(refusals, found("verbs-provider-missing", "the kernel of %s has an RDMA device, but libibverbs lists none", name))
	}
	for _, c := range n.Devices {
		if listed != nil && !slices.Contains(listed, c.Device) {
			refusals = append(refusals, found("no-rdma-device", "%s has no device %s, but %s", name, c.Device, strings.Join(listed, ", ")))
		}
	}
	slices.SortFunc(devices, func(a, b *device) int { return cmp.Compare(a.name, b.name) })
	return devices, refusals
}

// endpoints returns those that can be offered now, or why there is none.
func (n *node) endpoints() (all []endpoint, err error) {
	n.looking.Lock()
	defer n.looking.Unlock()
	devices, refusals := n.look()
	for _, d := range devices {
		before := len(all) + len(refusals)
		for _, port := range d.ports() {
			if c, allowed := n.choice(d, port.Number); allowed {
				usable, err := d.endpoints(port, c)
				if all = append(all, usable...); err != nil {
					refusals = append(refusals, finding.Of(err))
				}
			}
		}
		if len(all)+len(refusals) == before {
			refusals = append(refusals, found("no-rdma-device", "%s has no such port, but %d", d.label(), d.attr.Ports))
		}
	}
	if all == nil {
		// A port that is down beside another is seldom the one that was meant.
		return nil, refusals[max(slices.IndexFunc(refusals, func(f finding.Finding) bool { return f.ID != "port-down" }), 0)]
	}
	return all[:min(len(all), maxEndpoints)], nil
}

func (n *node) choice(d *device, port int) (transport.Choice, bool) {
	for _, c := range n.Devices {
		if c.Device == d.name && (c.Port == 0 || c.Port == port) {
			return c, true
		}
	}
	return transport.Choice{GID: -1}, n.Devices == nil
}

// endpoints returns those of a port that the choice leaves, or why there is none.
func (d *device) endpoints(port Port, c transport.Choice) (all []endpoint, err error) {
	switch {
	case port.Refusal != nil:
		return nil, *port.Refusal
	case c.MTU > port.MTU:
		return nil, found("roce-mtu-mismatch", "an MTU of %d is asked for, and port %d of %s has %d", c.MTU, port.Number, d.label(), port.MTU)
	}
	for _, a := range port.Addresses {
		if len(all) < maxOfOnePort && (c.GID < 0 || c.GID == a.Index) {
			all = append(all, endpoint{wire.Endpoint{
				Device: d.name, Port: port.Number, Type: a.Type, Address: a.Address, LID: port.LID,
				MTU: cmp.Or(c.MTU, port.MTU), Gbps: port.Gbps, NUMA: d.NUMA, Software: d.software,
			}, d, a.Index})
		}
	}
	if best := port.Addresses[0]; all == nil {
		return nil, found("roce-gid-index", "GID %d of port %d of %s is empty; its best is %d, %s at %v", c.GID, port.Number, d.label(), best.Index, best.Type, best.Address.Addr())
	}
	return all, nil
}

var portStates = map[int32]string{ibv.PortDown: "down", ibv.PortInit: "initializing", ibv.PortArmed: "armed", ibv.PortActive: "active"}

// ports returns the state of the device's ports now.
func (d *device) ports() (ports []Port) {
	entries, gidErr := d.gids()
	for number := 1; number <= int(d.attr.Ports); number++ {
		attr, err := d.usable(number)
		p := Port{
			Number: number, State: cmp.Or(portStates[attr.State], "unknown"), Link: "InfiniBand", Gbps: host.This.PortRate(d.name, number),
			MTU: 128 << attr.MTU, LID: attr.LID, Addresses: []Address{}, Passed: []string{},
		}
		if d.iwarp {
			p.Link = "iWARP"
		} else if attr.LinkLayer == ibv.LinkEthernet {
			p.Link = "RoCE"
		}
		for _, e := range entries {
			if int(e.Port) == number {
				p.Addresses = append(p.Addresses, d.addresses(e)...)
			}
		}
		slices.SortStableFunc(p.Addresses, func(a, b Address) int { return slices.Compare(merit(a.Type, a.Address), merit(b.Type, b.Address)) })
		if err = cmp.Or(err, gidErr); err == nil && len(p.Addresses) == 0 {
			err = d.noAddress(number)
		}
		if err != nil {
			p.Refusal = new(finding.Of(err))
		}
		ports = append(ports, p)
	}
	return ports
}

func (d *device) noAddress(port int) error {
	return found("rdma-netdev-no-ip", "port %d of %s is up, but has no address", port, d.label())
}

// usable returns a port's state, and why it cannot be used.
func (d *device) usable(port int) (ibv.PortAttr, error) {
	attr, err := d.context.QueryPort(port)
	switch broken := d.broken.Load(); {
	case broken != nil:
		return attr, *broken
	case err != nil:
		return attr, d.explain(err)
	case d.attr.Vendor == amazon:
		return attr, d.noRC()
	case attr.State == ibv.PortActive:
		return attr, nil
	case attr.State != ibv.PortDown && attr.LinkLayer != ibv.LinkEthernet:
		return attr, found("no-subnet-manager", "port %d of %s has a link, but is still %s", port, d.label(), portStates[attr.State])
	}
	return attr, d.portDown(port)
}

func (d *device) portDown(port int) finding.Finding {
	return found("port-down", "port %d of %s is down", port, d.label())
}

func (d *device) gids() ([]ibv.GIDEntry, error) {
	most := 0
	for port := 1; port <= int(d.attr.Ports); port++ {
		attr, _ := d.context.QueryPort(port)
		most += int(attr.GIDs)
	}
	entries, err := d.context.QueryGIDs(most)
	if err != nil {
		return nil, d.explain(err)
	}
	return entries, nil
}

func gidType(e ibv.GIDEntry) string {
	return cmp.Or(map[uint32]string{ibv.GIDRoCEv1: roceV1, ibv.GIDRoCEv2: roceV2}[e.Type], infiniBand)
}

// addresses returns those that one entry stands for, with their subnets.
func (d *device) addresses(e ibv.GIDEntry) (all []Address) {
	gid := netip.AddrFrom16(e.GID).Unmap()
	a := Address{Index: int(e.Index), Type: gidType(e), Address: netip.PrefixFrom(gid, min(gid.BitLen(), 64))}
	var assigned []net.Addr
	if link, err := net.InterfaceByIndex(int(e.Interface)); err == nil {
		a.Interface = link.Name
		assigned, _ = link.Addrs()
	}
	for _, ip := range assigned {
		switch prefix, _ := netip.ParsePrefix(ip.String()); {
		case d.iwarp && prefix.Addr().IsGlobalUnicast():
			all = append(all, Address{a.Index, iWARP, prefix, a.Interface})
		case prefix.Addr() == gid:
			a.Address = prefix
		}
	}
	if d.iwarp {
		return all
	}
	return []Address{a}
}

// A site is an endpoint as a queue pair needs it, at the time when that is made.
type site struct {
	endpoint
	global bool // each packet needs its GIDs
}

// locate finds the endpoint again, since a GID's index changes when its address comes and goes.
func (e endpoint) locate() (site, error) {
	d := e.device
	attr, err := d.usable(e.Port)
	if err != nil || d.iwarp {
		return site{endpoint: e}, err
	}
	entries, err := d.gids()
	entries = slices.DeleteFunc(entries, func(g ibv.GIDEntry) bool {
		return int(g.Port) != e.Port || gidType(g) != e.Type || g.GID != e.Address.Addr().As16()
	})
	if len(entries) == 0 {
		return site{}, cmp.Or[error](err, found("rdma-netdev-no-ip", "port %d of %s no longer has the address %v", e.Port, d.label(), e.Address.Addr()))
	}
	if !slices.ContainsFunc(entries, func(g ibv.GIDEntry) bool { return int(g.Index) == e.index }) {
		e.index = int(entries[0].Index)
	}
	return site{e, e.Type != infiniBand || attr.Flags&ibv.NeedsGRH != 0}, nil
}
