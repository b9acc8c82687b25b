package paste

import (
	"net"
	"slices"
	"strconv"
	"strings"
)

// This file reads the tools that describe network interfaces: ip and ifconfig.

// selectLink selects the interface that a row names. showsAddresses is set if that kind of row comes with all of them.
func (r *reader) selectLink(name string, showsAddresses bool) {
	name, _, _ = strings.Cut(r.originalCase(name), "@")
	r.rows++
	link := r.SelectLink(name)
	if c, _ := r.lastCommand("ip", "ifconfig"); showsAddresses && !c.partial && len(c.filters) == 0 && !c.has("link", "l") {
		link.Complete = true
	}
}

func networkRows() []pattern {
	header := func(r *reader, m match) {
		r.selectLink(m.groups[1], true)
		if _, flags, ok := strings.Cut(r.raw, "<"); ok {
			flags, _, _ = strings.Cut(flags, ">")
			r.Link.Off = !slices.Contains(strings.Split(flags, ","), "UP")
		}
		// Only `ip link` prints a mode, and it never prints addresses.
		if before, _, _ := strings.Cut(r.joined, " link/"); strings.Contains(before, " mode D") {
			r.Link.Complete = len(r.Link.Addresses) > 0
		}
	}
	return []pattern{
		{`^([\w.@-]+): <[\w,-]+>`, header},
		{`^([\w.:-]+): flags=\d+<`, header},
		{`^([\w.:-]+) link encap:`, header},
		{`link/infiniband|^infiniband [[:xdigit:]:]{20}|encap:infiniband`, func(r *reader, _ match) {
			if r.Link != nil {
				r.Link.InfiniBand = true
			}
		}},
		{`^(?:([\w.-]+) )?inet6? ([[:xdigit:]:.]+/\d+)`, func(r *reader, m match) {
			if m.groups[1] != "" { // ip -o
				r.selectLink(m.groups[1], false)
			}
			r.AddAddress(m.groups[2])
		}},
		{`^inet (?:addr:)?([\d.]+) .*mask[ :]([\d.]+)`, func(r *reader, m match) {
			bits, _ := net.IPMask(net.ParseIP(m.groups[2]).To4()).Size()
			r.AddAddress(m.groups[1] + "/" + strconv.Itoa(bits))
		}},
		{`^([\w.@-]+)(?: up| down| unknown)((?: [[:xdigit:]:.]+/\d+| metric \d+)*)$`, func(r *reader, m match) {
			if _, ran := r.lastCommand("ip"); ran || m.groups[2] != "" {
				r.selectLink(m.groups[1], true)
				for text := range strings.FieldsSeq(m.groups[2]) {
					r.AddAddress(text)
				}
			}
		}},
	}
}
