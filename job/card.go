package job

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/job/internal/launch"
)

// A card says how to reach a rank.
type card struct {
	// ID tells it from whatever else may answer at an address that several hosts have.
	ID string `json:"id"`
	// Network is the same for ranks that share a loopback, and empty if the rank listens on one address only.
	Network string   `json:"net,omitempty"`
	Hosts   []string `json:"hosts"`
	Port    string   `json:"port"`
}

const (
	// maxHosts limits the addresses that a rank offers. So many fit into a launch.MaxCard.
	maxHosts = 256
	// maxAttempts limits those that are tried for a rank, where a link-local one counts once for each interface here.
	maxAttempts = 1024
)

// newCard describes a node that listens on addr, on a host that has the given addresses.
func newCard(addr string, own []launch.Address) card {
	name, port, _ := net.SplitHostPort(addr)
	c := card{ID: rand.Text()[:16], Hosts: []string{name}, Port: port}
	if ip, err := netip.ParseAddr(name); err != nil || !ip.IsUnspecified() {
		return c
	}
	if here := host.This.Identity(); here.Boot != "" && here.Network != "" {
		c.Network = fmt.Sprintf("%.8x", sha256.Sum256([]byte(here.Boot+here.Network)))
	}
	c.Hosts = offeredHosts(own)
	return c
}

// offeredHosts returns up to maxHosts addresses, IPv4 first. The interfaces take
// turns, so that one with very many addresses does not crowd out another's.
func offeredHosts(own []launch.Address) (hosts []string) {
	type offer struct {
		ip   netip.Addr
		turn int
	}
	var offers []offer
	turns := map[string]int{}
	for _, a := range own {
		kind := fmt.Sprint(a.Interface, " ", a.Addr().Is4(), a.Addr().IsLinkLocalUnicast())
		o := offer{a.Addr(), turns[kind]}
		turns[kind]++
		if launch.NeedsZone(o.ip) {
			o.ip = o.ip.WithZone(a.Interface)
			o.turn++ // Each container adds an interface that has only such an address.
		}
		offers = append(offers, o)
	}
	slices.SortStableFunc(offers, func(a, b offer) int { return cmp.Compare(a.turn, b.turn) })
	offers = offers[:min(len(offers), maxHosts)]
	slices.SortStableFunc(offers, func(a, b offer) int { return cmp.Compare(a.ip.BitLen(), b.ip.BitLen()) })
	for _, o := range offers {
		hosts = append(hosts, o.ip.String())
	}
	return hosts
}

// These say how likely an address is to lead to the rank that offers it, the likeliest first.
const (
	onOwnNetwork = iota
	routed
	onNamesakeLink // It is link-local, and the interface has the same name at both hosts.
	onOtherLink
	ownAddress // This host has it too, as all have a container bridge's.
	outOfReach
)

func likelihood(name string, own []launch.Address) int {
	ip, _ := netip.ParseAddr(name)
	switch {
	case launch.NeedsZone(ip):
		return onNamesakeLink
	case slices.ContainsFunc(own, func(a launch.Address) bool { return a.Addr() == ip }):
		return ownAddress
	case slices.ContainsFunc(own, func(a launch.Address) bool { return a.Contains(ip) }):
		return onOwnNetwork
	case ip.IsLinkLocalUnicast():
		return outOfReach
	}
	return routed
}

// addresses returns those to try for a rank, the likeliest first.
func (c card) addresses(from card, own []launch.Address) []string {
	hosts := c.Hosts[:min(len(c.Hosts), maxHosts)]
	if c.Network != "" && c.Network == from.Network || len(hosts) == 0 {
		hosts = []string{"127.0.0.1"}
	}
	var groups [outOfReach + 1][]string
	for _, name := range hosts {
		for _, zoned := range launch.InZones(name, own) {
			group := onOtherLink
			if zoned == name {
				group = likelihood(name, own)
			}
			groups[group] = append(groups[group], net.JoinHostPort(zoned, c.Port))
		}
	}
	addrs := slices.Concat(groups[:outOfReach]...)
	if len(addrs) == 0 {
		addrs = groups[outOfReach]
	}
	return addrs[:min(len(addrs), maxAttempts)]
}
