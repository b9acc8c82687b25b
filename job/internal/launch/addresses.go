package launch

import (
	"net"
	"net/netip"
	"slices"
)

// An Address is one of this host's, with its network.
type Address struct {
	netip.Prefix
	Interface string
}

// OwnAddresses returns the addresses at which another host might reach this one, in the kernel's order.
func OwnAddresses() (own []Address) {
	interfaces, _ := net.Interfaces()
	for _, i := range interfaces {
		if i.Flags&net.FlagUp == 0 { // A new link may take a second more to show its carrier.
			continue
		}
		addrs, _ := i.Addrs()
		for _, a := range addrs {
			p, err := netip.ParsePrefix(a.String())
			if err == nil && (p.Addr().IsGlobalUnicast() || p.Addr().IsLinkLocalUnicast()) {
				own = append(own, Address{p, i.Name})
			}
		}
	}
	return own
}

// NeedsZone reports whether ip means something only together with an interface.
func NeedsZone(ip netip.Addr) bool { return ip.Is6() && !ip.Is4In6() && ip.IsLinkLocalUnicast() }

// InZones returns the ways to dial another host from here. A link-local IPv6 address may lie behind any interface,
// and its zone may be the other host's name for the link. So that interface comes first, and then the rest.
func InZones(host string, own []Address) (hosts []string) {
	ip, err := netip.ParseAddr(host)
	if err != nil || !NeedsZone(ip) {
		return []string{host}
	}
	for _, a := range own {
		zoned := ip.WithZone(a.Interface).String()
		switch {
		case !NeedsZone(a.Addr()) || slices.Contains(hosts, zoned):
		case a.Interface == ip.Zone():
			hosts = slices.Insert(hosts, 0, zoned)
		default:
			hosts = append(hosts, zoned)
		}
	}
	if hosts == nil {
		return []string{host}
	}
	return hosts
}
