package paste

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// The tables of interfaces: ip and ifconfig.

func (r *reader) enterLink(name string, whole bool) {
	name, _, _ = strings.Cut(r.cased(name), "@")
	r.rows++
	if i := slices.IndexFunc(r.host.Links, func(l *facts.Link) bool { return l.Name == name }); i >= 0 {
		r.link = r.host.Links[i]
	} else {
		r.link = &facts.Link{Name: name, InfiniBand: strings.HasPrefix(name, "ib"), Quote: r.quote}
		facts.Add(&r.host.Links, r.link)
	}
	r.list(facts.Interfaces, name)
	c, _ := r.ran("ip", "ifconfig")
	r.link.Whole = r.link.Whole || whole && !c.partial && len(c.filters) == 0 && !c.has("link", "l")
}

func (r *reader) address(text string) {
	if p, err := netip.ParsePrefix(text); err == nil && r.link != nil && len(r.link.Addresses) < 16 {
		addNew(r, &r.link.Addresses, p)
	}
}

func networkRows() []phrase {
	header := func(r *reader, m match) {
		r.enterLink(m.groups[1], true)
		if _, flags, ok := strings.Cut(r.raw, "<"); ok {
			flags, _, _ = strings.Cut(flags, ">")
			r.link.Off = !slices.Contains(strings.Split(flags, ","), "UP")
		}
		// ip link has a mode, and never has addresses.
		if before, _, _ := strings.Cut(r.long, " link/"); strings.Contains(before, " mode D") {
			r.link.Whole = len(r.link.Addresses) > 0
		}
	}
	return []phrase{
		{`^([\w.@-]+): <[\w,-]+>`, header},
		{`^([\w.:-]+): flags=\d+<`, header},
		{`^([\w.:-]+) link encap:`, header},
		{`link/infiniband|^infiniband [[:xdigit:]:]{20}|encap:infiniband`, func(r *reader, _ match) {
			if r.link != nil {
				r.link.InfiniBand = true
			}
		}},
		{`^(?:([\w.-]+) )?inet6? ([[:xdigit:]:.]+/\d+)`, func(r *reader, m match) {
			if m.groups[1] != "" { // ip -o
				r.enterLink(m.groups[1], false)
			}
			r.address(m.groups[2])
		}},
		{`^inet (?:addr:)?([\d.]+) .*mask[ :]([\d.]+)`, func(r *reader, m match) {
			bits, _ := net.IPMask(net.ParseIP(m.groups[2]).To4()).Size()
			r.address(m.groups[1] + "/" + strconv.Itoa(bits))
		}},
		{`^([\w.@-]+)(?: up| down| unknown)((?: [[:xdigit:]:.]+/\d+| metric \d+)*)$`, func(r *reader, m match) {
			if _, ran := r.ran("ip"); ran || m.groups[2] != "" {
				r.enterLink(m.groups[1], true)
				for text := range strings.FieldsSeq(m.groups[2]) {
					r.address(text)
				}
			}
		}},
	}
}
