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

// maxHosts keeps a card within what a launcher carries.
const maxHosts = 12

func newCard(addr string) card {
	name, port, _ := net.SplitHostPort(addr)
	c := card{ID: rand.Text()[:16], Hosts: []string{name}, Port: port}
	if ip, err := netip.ParseAddr(name); err != nil || !ip.IsUnspecified() {
		return c
	}
	if here := host.This.Identity(); here.Boot != "" && here.Network != "" {
		c.Network = fmt.Sprintf("%.8x", sha256.Sum256([]byte(here.Boot+here.Network)))
	}
	c.Hosts = nil
	for _, own := range ownNetworks() {
		c.Hosts = append(c.Hosts, own.Addr().String())
	}
	c.Hosts = c.Hosts[:min(len(c.Hosts), maxHosts)]
	return c
}

// ownNetworks returns the addresses that another host might reach, IPv4 first.
func ownNetworks() (own []netip.Prefix) {
	interfaces, _ := net.Interfaces()
	for _, i := range interfaces {
		if i.Flags&net.FlagUp == 0 { // A new link may take a second more to show its carrier.
			continue
		}
		addrs, _ := i.Addrs()
		for _, a := range addrs {
			if p, err := netip.ParsePrefix(a.String()); err == nil && p.Addr().IsGlobalUnicast() {
				own = append(own, p)
			}
		}
	}
	slices.SortStableFunc(own, func(a, b netip.Prefix) int { return cmp.Compare(a.Addr().BitLen(), b.Addr().BitLen()) })
	return own
}

// addresses returns those to try for a rank, the likeliest first.
func (c card) addresses(from card, own []netip.Prefix) (addrs []string) {
	hosts := slices.Clone(c.Hosts)
	if c.Network != "" && c.Network == from.Network || len(hosts) == 0 {
		hosts = []string{"127.0.0.1"}
	}
	unlikely := func(name string) int {
		ip, _ := netip.ParseAddr(name)
		switch {
		case slices.ContainsFunc(own, func(p netip.Prefix) bool { return p.Addr() == ip }): // as a container bridge's is
			return 2
		case slices.ContainsFunc(own, func(p netip.Prefix) bool { return p.Contains(ip) }):
			return 0
		}
		return 1
	}
	slices.SortStableFunc(hosts, func(a, b string) int { return cmp.Compare(unlikely(a), unlikely(b)) })
	for _, name := range hosts[:min(len(hosts), maxHosts)] {
		addrs = append(addrs, net.JoinHostPort(name, c.Port))
	}
	return addrs
}
