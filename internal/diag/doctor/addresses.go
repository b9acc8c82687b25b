package doctor

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// What it takes to reach a peer: IP addresses, GIDs and the MTU.

// linksOf returns a port's interfaces, with their VLANs and partitions. On InfiniBand any IPoIB interface may be the one.
func linksOf(h *facts.Host, p *facts.Port) (links []*facts.Link) {
	for _, l := range h.Links {
		if name, _, _ := strings.Cut(l.Name, "."); p.Link.Shown() && (l.Name == p.Link.Is || name == p.Link.Is) || !p.Link.Shown() && p.Layer != facts.Ethernet && l.InfiniBand {
			links = append(links, l)
		}
	}
	return links
}

func routable(a netip.Addr) bool { return a.IsValid() && !a.IsLinkLocalUnicast() && !a.IsUnspecified() }

func addressed(l *facts.Link) bool {
	return !l.Off && (!l.Complete || slices.ContainsFunc(l.Addresses, func(a facts.Value[netip.Prefix]) bool { return routable(a.Is.Addr()) }))
}

// unaddressed shows that a port has no address.
func (c *patient) unaddressed(p *facts.Port) facts.Quote {
	links := linksOf(c.host, p)
	switch {
	case slices.ContainsFunc(links, addressed) || p.Layer == facts.Ethernet && slices.ContainsFunc(p.GIDs, func(g facts.GID) bool { return routable(g.Address) }):
		return ""
	case links != nil:
		return links[0].Quote + " -> no address in use"
	case p.Layer == facts.Ethernet && len(p.GIDs) > 0 && !p.Device.Software():
		return about(p, p.GIDs[0].Quote) + " -> only link-local GIDs"
	case p.Layer == facts.InfiniBand:
		return cmp.Or(c.lacks(facts.Interfaces, "ib"), c.lacks(facts.Modules, "ib_ipoib"))
	}
	return ""
}

// onlyDatagrams shows that libfabric's verbs provider has found no address to bind to.
func (c *patient) onlyDatagrams() (q facts.Quote) {
	for _, d := range c.host.Domains {
		if core, _, _ := strings.Cut(d.Provider, ";"); core == "verbs" && d.Name != "" {
			if !strings.HasSuffix(d.Name, "-dgram") || d.Filtered {
				return ""
			}
			q = d.Quote + " -> verbs has no other kind of domain"
		}
	}
	return q
}

func noAddress(c *patient) verdict {
	if c.onEFA() != "" {
		return verdict{}
	}
	symptom := cmp.Or(c.failed(facts.ResolveAddress), c.sign(facts.NoInterfaceForCM, facts.NoMatchingProvider), when(c.saw(facts.OnRoCE), c.failed(facts.ModifyQP)))
	v := strongest(given(proven, c.onlyDatagrams()),
		given(likely, when(!c.saw(facts.Succeeded) && !strings.Contains(string(c.sign(facts.NoInterfaceForCM)), "No OpenFabrics"), c.sign(facts.NoInterfaceForCM))))
	candidates := slices.DeleteFunc(c.inUse(), func(p *facts.Port) bool { return !usable(p) })
	if len(c.host.Devices) == 0 { // Only the interfaces are shown.
		candidates = []*facts.Port{{Device: &facts.Device{}}}
	}
	if len(candidates) == 0 || slices.ContainsFunc(candidates, func(p *facts.Port) bool { return c.unaddressed(p) == "" }) {
		return v
	}
	p, w := candidates[0], noted // Plain verbs on InfiniBand need none.
	if p.Layer == facts.Ethernet && p.State.Shown() {
		w = present
	} else if c.saw(facts.Failed) {
		w = suspect
	}
	name := p.Link.Is
	if links := linksOf(c.host, p); links != nil {
		name = links[0].Name
	}
	return strongest(given(w, c.unaddressed(p)).explaining(symptom).with("INTERFACE", name), v)
}

func wrongAddress(c *patient) (v verdict) {
	symptom := c.failed(facts.ResolveAddress)
	if symptom == "" || c.onEFA() != "" || c.failed(facts.ResolveAddress, syscall.EADDRINUSE) != "" {
		return v
	}
	v = given(likely, symptom, c.sign(facts.UsesEthernetAddress))
	var right, wrong []facts.Value[netip.Prefix]
	for _, h := range c.Hosts {
		rdma := slices.Concat(ports(h, usable), []*facts.Port{{}})
		for _, l := range h.Links {
			if slices.ContainsFunc(rdma, func(p *facts.Port) bool { return slices.Contains(linksOf(h, p), l) }) {
				right = append(right, l.Addresses...)
			} else {
				wrong = append(wrong, l.Addresses...)
			}
		}
	}
	holding := func(subnets []facts.Value[netip.Prefix], a netip.Addr) facts.Quote {
		if i := slices.IndexFunc(subnets, func(s facts.Value[netip.Prefix]) bool { return s.Is.Contains(a) }); i >= 0 {
			return subnets[i].Quote
		}
		return ""
	}
	right = slices.DeleteFunc(right, func(s facts.Value[netip.Prefix]) bool { return !routable(s.Is.Addr()) })
	for _, t := range c.Targets {
		switch {
		case holding(right, t.Is) != "" || t.Is.IsUnspecified():
		case len(right) > 0:
			v = strongest(v, given(proven, t.Quote, holding(wrong, t.Is), right[0].Quote, symptom), given(likely, t.Quote, right[0].Quote, symptom)).with("SUBNET", right[0].Is.Masked().String())
		default:
			v = strongest(v, given(likely, when(t.Is.IsLoopback() || c.failed(facts.ResolveAddress, syscall.ENODEV, syscall.ENOENT, syscall.EADDRNOTAVAIL) != "", t.Quote), symptom))
		}
	}
	return v
}

func (c *patient) onRoCE() facts.Quote {
	return cmp.Or(c.sign(facts.OnRoCE), c.anywhere(func(h *facts.Host) facts.Quote {
		return device(h, func(d *facts.Device) bool {
			return slices.ContainsFunc(d.Ports, func(p *facts.Port) bool { return p.Layer == facts.Ethernet && usable(p) })
		})
	}))
}

func wrongGID(c *patient) verdict {
	symptom := cmp.Or(c.failed(facts.ModifyQP), c.sign(facts.BadGID, facts.RetryExceeded), when(len(c.MTUs) < 2 && !c.saw(facts.ProtectionError), c.sign(facts.TransferError)))
	if symptom == "" || c.onEFA() != "" {
		return verdict{}
	}
	v, uses, right := given(likely, c.sign(facts.BadGID)), c.GIDUses, false
	if !slices.ContainsFunc(uses, func(u facts.GIDUse) bool { return u.Index >= 0 }) {
		uses = append(slices.Clip(uses), facts.GIDUse{Quote: symptom}) // Most programs take the first.
	}
	best := ""
	for _, p := range c.inUse() {
		good := slices.IndexFunc(p.GIDs, func(g facts.GID) bool { return routable(g.Address) && g.Version == 2 })
		if good < 0 {
			good = slices.IndexFunc(p.GIDs, func(g facts.GID) bool { return routable(g.Address) && g.Version == 0 })
		}
		if good < 0 || !usable(p) || p.Layer == facts.InfiniBand {
			continue
		}
		best = fmt.Sprint(p.GIDs[good].Index)
		for _, u := range uses {
			entry := about(p, facts.Quote(fmt.Sprintf("no GID has the index %d", u.Index)))
			if i := slices.IndexFunc(p.GIDs, func(g facts.GID) bool { return g.Index == u.Index }); i >= 0 {
				entry = when(!routable(p.GIDs[i].Address) || p.GIDs[i].Version == 1, p.GIDs[i].Quote)
			}
			w := proven
			if u.Quote == symptom && len(c.GIDUses) == 0 { // The index is only assumed.
				w = likely
			}
			right = right || entry == ""
			v = strongest(v, given(w, when(u.Index >= 0, u.Quote), entry, p.GIDs[good].Quote, symptom))
		}
	}
	for _, u := range c.GIDUses {
		v = strongest(v, given(proven, when(u.Address.IsValid() && !routable(u.Address) && c.onRoCE() != "", u.Quote), symptom))
	}
	// A queue pair on RoCE takes its route when it is connected, from its GID.
	if !right && c.anywhere(func(h *facts.Host) facts.Quote {
		return when(ports(h, func(p *facts.Port) bool { return p.Layer == facts.InfiniBand && usable(p) }) != nil, "InfiniBand")
	}) == "" {
		v = strongest(v, given(likely, c.failed(facts.ModifyQP, syscall.ENETUNREACH, syscall.ENODATA, syscall.ETIMEDOUT)),
			given(likely, c.failed(facts.ModifyQP, syscall.EINVAL, syscall.ENODEV, unsaid), c.onRoCE()))
	}
	return v.with("NUMBER", best)
}

func mtuMismatch(c *patient) (v verdict) {
	symptom := c.sign(facts.TransferError, facts.BreaksWhenLarge, facts.Hangs)
	roce := func(p *facts.Port) bool {
		return usable(p) && p.MTU.Shown() && p.Layer != facts.InfiniBand && !p.Device.EFA() && (len(c.Wanted) == 0 || c.wanted(p) != "")
	}
	for _, p := range ports(c.host, roce) {
		for _, h := range c.Hosts {
			others := ports(h, roce)
			if h != c.host && others != nil && !slices.ContainsFunc(others, func(o *facts.Port) bool { return o.MTU.Is == p.MTU.Is }) {
				v = strongest(v, given(suspect, about(p, p.MTU.Quote), about(others[0], others[0].MTU.Quote)).explaining(symptom).with("INTERFACE", p.Link.Is))
			}
		}
		for _, asked := range c.MTUs {
			v = strongest(v, given(proven, when(asked.Is > p.MTU.Is, asked.Quote), about(p, p.MTU.Quote), cmp.Or(symptom, c.failed(facts.ModifyQP))).with("INTERFACE", p.Link.Is))
		}
	}
	if len(c.MTUs) > 1 {
		v = strongest(v, given(likely, c.MTUs[0].Quote, c.MTUs[1].Quote, c.sign(facts.TransferError)))
	}
	return strongest(v, given(likely, c.sign(facts.BreaksWhenLarge), c.sign(facts.TransferError, facts.Hangs), c.onRoCE(), c.sign(facts.MTUMentioned)))
}

func hintsMismatch(c *patient) verdict {
	mismatch, final := cmp.Or(c.Settings[facts.Mismatch].Quote, c.sign(facts.HintMismatch)), c.sign(facts.NoMatchingProvider)
	offered := c.anywhere(func(h *facts.Host) facts.Quote {
		for _, d := range h.Domains {
			if core, _, _ := strings.Cut(d.Provider, ";"); slices.Contains([]string{"verbs", "efa", "cxi", "psm2", "psm3", "opx"}, core) {
				return d.Quote
			}
		}
		return ""
	})
	return strongest(
		given(proven, mismatch, final, offered),
		given(likely, mismatch, cmp.Or(final, when(!c.saw(facts.Succeeded), c.sign(facts.ProviderDeclined)))),
		given(likely, c.sign(facts.HintsRefused), c.sign(facts.UsesHints)),
		given(likely, final, cmp.Or(offered, c.sign(facts.UsesHints))),
	)
}
