package verbs

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A route is a pair of endpoints that may reach each other.
type route struct {
	here     endpoint
	there    wire.Endpoint
	from, to int // their places in the offers
	mtu      int
}

func (r route) String() string {
	return fmt.Sprintf("%s (%s, GID %d, %v) to %s (%v)", portName(r.here.Endpoint), r.here.Type, r.here.index, r.here.Address.Addr(), portName(r.there), r.there.Address.Addr())
}

// shares reports whether two routes have a port in common, and so are not separate rails.
func (r route) shares(o route) bool {
	same := func(a, b wire.Endpoint) bool { return a.Device == b.Device && a.Port == b.Port }
	return same(r.here.Endpoint, o.here.Endpoint) || same(r.there, o.there)
}

// like reports whether two routes can be rails side by side. A much slower one would hold the rest up.
func (r route) like(o route) bool {
	return r.here.Software == o.here.Software && r.there.Software == o.there.Software && r.here.device.iwarp == o.here.device.iwarp &&
		4*min(r.here.Gbps, r.there.Gbps) >= min(o.here.Gbps, o.there.Gbps)
}

func cost(bad bool) int {
	if bad {
		return 1
	}
	return 0
}

// merit sorts addresses, best first.
func merit(kind string, a netip.Prefix) []int {
	return []int{slices.Index([]string{infiniBand, roceV2, iWARP, roceV1}, kind), cost(kind != infiniBand && a.Addr().IsLinkLocalUnicast()), cost(a.Addr().Is6())}
}

// far reports whether a device is known to be on another NUMA node than some memory.
func far(device, memory int) bool { return device >= 0 && memory >= 0 && device != memory }

func isMTU(n int) bool { return n >= 256 && n&(n-1) == 0 }

// routes pairs the endpoints that could work, best first. numa is the node of this end's program.
func routes(here []endpoint, there []wire.Endpoint, numa int) (all []route) {
	for from, a := range here {
		for to, b := range there {
			x, y := a.Address.Addr(), b.Address.Addr()
			if a.Type == b.Type && isMTU(b.MTU) && y.IsValid() && x.Is4() == y.Is4() && (a.Type == infiniBand || x.IsLinkLocalUnicast() == y.IsLinkLocalUnicast()) {
				all = append(all, route{a, b, from, to, min(a.MTU, b.MTU)})
			}
		}
	}
	score := func(r route) []int {
		m := merit(r.here.Type, r.here.Address)
		// Hosts of one cluster are cabled alike, so ports of one name are the likeliest to share a switch.
		return []int{
			cost(r.here.Software || r.there.Software), m[0], m[1], cost(!r.here.Address.Contains(r.there.Address.Addr())), m[2],
			-int(min(r.here.Gbps, r.there.Gbps)), cost(portName(r.here.Endpoint) != portName(r.there)), cost(far(r.here.NUMA, numa)),
		}
	}
	slices.SortStableFunc(all, func(a, b route) int { return slices.Compare(score(a), score(b)) })
	return all
}

// rails returns the first routes that share no port with each other, nor with those that are taken.
func rails(routes, taken []route) (picked []route) {
	for _, r := range routes {
		if !slices.ContainsFunc(taken, r.shares) && !slices.ContainsFunc(picked, r.shares) {
			picked = append(picked, r)
		}
	}
	return picked
}

// noRoute explains two offers that have nothing in common.
func noRoute(here []endpoint, there []wire.Endpoint) diag.Finding {
	id, mine, theirs := "rdma-link-mismatch", []string{}, []string{"nothing"}
	describe := func(e wire.Endpoint) string { return fmt.Sprintf("%s %s at %v", portName(e), e.Type, e.Address.Addr()) }
	for _, a := range here {
		mine = append(mine, describe(a.Endpoint))
		for _, b := range there {
			if strings.HasPrefix(a.Type, "roce") && strings.HasPrefix(b.Type, "roce") {
				id = "roce-gid-index"
			}
		}
	}
	for i, b := range there {
		theirs = append(theirs[:i], describe(b))
	}
	const shown = 4
	return found(id, "%s offers %s, and its peer %s", here[0].device.hostName,
		strings.Join(mine[:min(len(mine), shown)], ", "), strings.Join(theirs[:min(len(theirs), shown)], ", "))
}
