package verbs

import (
	"bytes"
	"cmp"
	"net"
	"net/netip"
	"slices"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
)

// The types of address, best first.
const (
	infiniBand = "infiniband"
	roceV2     = "roce-v2"
	iWARP      = "iwarp"
	roceV1     = "roce-v1"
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
	Passed  []string      `json:"passed"`
	Refusal *diag.Finding `json:"refusal,omitempty"`
}

// An Address is an entry in a port's table of GIDs, or on iWARP an IP address of its interface.
type Address struct {
	Index     int          `json:"index"`
	Type      string       `json:"type"`
	Address   netip.Prefix `json:"address"`
	Interface string       `json:"interface,omitempty"`
}

var portStates = map[int32]string{ibv.PortDown: "down", ibv.PortInit: "initializing", ibv.PortArmed: "armed", ibv.PortActive: "active"}

// ports returns the state of the device's ports now.
func (d *device) ports() (ports []Port) {
	entries, gidErr := d.gids()
	links, _ := net.Interfaces()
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
				p.Addresses = append(p.Addresses, d.addresses(e, links)...)
			}
		}
		slices.SortStableFunc(p.Addresses, func(a, b Address) int { return slices.Compare(merit(a.Type, a.Address), merit(b.Type, b.Address)) })
		if err = cmp.Or(err, gidErr); err == nil && len(p.Addresses) == 0 {
			err = d.noAddress(number)
		}
		if err != nil {
			p.Refusal = new(diag.Of(err))
		}
		ports = append(ports, p)
	}
	return ports
}

func (d *device) noAddress(port int) error {
	return diag.New(diag.RDMANetdevNoIP, "port %d of %s is up, but has no address", port, d.label())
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
		return attr, diag.New(diag.NoSubnetManager, "port %d of %s has a link, but is still %s", port, d.label(), portStates[attr.State])
	}
	return attr, d.portDown(port)
}

func (d *device) portDown(port int) diag.Finding {
	return diag.New(diag.PortDown, "port %d of %s is down", port, d.label())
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

// link returns an entry's interface, or nil. Older kernels name none on iWARP, where the GID begins with its hardware address.
func (d *device) link(e ibv.GIDEntry, links []net.Interface) *net.Interface {
	for i, l := range links {
		if l.Index == int(e.Interface) || e.Interface == 0 && d.iwarp && bytes.Equal(l.HardwareAddr, e.GID[:6]) {
			return &links[i]
		}
	}
	return nil
}

// addresses returns those that one entry stands for, with their subnets.
func (d *device) addresses(e ibv.GIDEntry, links []net.Interface) (all []Address) {
	gid := netip.AddrFrom16(e.GID).Unmap()
	a := Address{Index: int(e.Index), Type: gidType(e), Address: netip.PrefixFrom(gid, min(gid.BitLen(), 64))}
	var assigned []net.Addr
	if link := d.link(e, links); link != nil {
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
