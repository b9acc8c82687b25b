package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// Ports, and the links on either side of an adapter.

func ports(h *facts.Host, keep func(*facts.Port) bool) (some []*facts.Port) {
	for _, d := range h.Devices {
		for _, p := range d.Ports {
			if keep(p) {
				some = append(some, p)
			}
		}
	}
	return some
}

func in(state string) func(*facts.Port) bool {
	return func(p *facts.Port) bool { return p.State.Is == state }
}

func usable(p *facts.Port) bool { return p.State.Is == facts.Active || !p.State.Shown() }

// about names the port that a line is of.
func about(p *facts.Port, q facts.Quote) facts.Quote {
	if q == "" || p.Device.Name == "" {
		return q
	}
	return facts.Quote(fmt.Sprintf("%s port %d: %s", p.Device.Name, p.Number, q))
}

// wanted returns where a program was told to use the port.
func (c *patient) wanted(p *facts.Port) facts.Quote {
	for _, w := range c.Wanted {
		// Programs that are given only a device take its first port.
		if name, number, _ := strings.Cut(w.Is, ":"); strings.EqualFold(name, p.Device.Name) && cmp.Or(number, "1") == fmt.Sprint(p.Number) {
			return w.Quote
		}
	}
	return ""
}

// inUse returns the ports that were asked for, or else all.
func (c *patient) inUse() []*facts.Port {
	if some := ports(c.host, func(p *facts.Port) bool { return c.wanted(p) != "" }); some != nil {
		return some
	}
	return ports(c.host, func(*facts.Port) bool { return true })
}

func noSubnetManager(c *patient) verdict {
	v := strongest(given(proven, c.sign(facts.PortIsInit), c.sign(facts.OnRDMA, facts.Failed)), given(likely, c.sign(facts.NoSubnetManager), when(!c.saw(facts.OnRoCE) && ports(c.host, in(facts.Down)) == nil, c.sign(facts.OnRDMA))))
	others := ports(c.host, func(p *facts.Port) bool { return p.State.Is == facts.Active && p.Layer != facts.Ethernet })
	for _, p := range c.inUse() {
		if shown := about(p, p.State.Quote); p.State.Is == facts.Init && p.Layer != facts.Ethernet {
			if others == nil || c.wanted(p) != "" {
				v = strongest(given(present, shown).explaining(cmp.Or(c.cannotConnect(), c.sign(facts.NoSubnetManager))), v)
			}
			v = strongest(v, given(suspect, shown))
		}
	}
	return v
}

func portDown(c *patient) verdict {
	candidates := slices.DeleteFunc(c.inUse(), func(p *facts.Port) bool { return !p.State.Shown() })
	shown := c.anywhere(func(h *facts.Host) facts.Quote { return when(ports(h, in(facts.Init)) != nil, "shown") })
	v := strongest(given(proven, c.sign(facts.PortIsDown)), given(likely, when(shown == "" && !c.saw(facts.Succeeded), c.sign(facts.NoActivePort))))
	if len(candidates) == 0 {
		return strongest(v, c.withoutCarrier())
	}
	if slices.ContainsFunc(candidates, func(p *facts.Port) bool { return p.State.Is != facts.Down }) {
		return v
	}
	p := candidates[0]
	down := given(present, about(p, p.State.Quote))
	if p.Physical.Shown() {
		down.evidence = append(down.evidence, about(p, p.Physical.Quote))
	}
	return strongest(down.explaining(cmp.Or(c.wanted(p), c.cannotConnect())).with("INTERFACE", p.Link.Is), v)
}

// withoutCarrier judges ports by their interfaces. IPoIB's says nothing, since it is often left down on a port that works.
func (c *patient) withoutCarrier() verdict {
	all := c.inUse()
	if all == nil || c.saw(facts.Succeeded) || slices.ContainsFunc(all, func(p *facts.Port) bool {
		return p.NoCarrier == "" || p.Layer == facts.InfiniBand || strings.HasPrefix(p.Link.Is, "ib")
	}) {
		return verdict{}
	}
	return given(suspect, all[0].NoCarrier, cmp.Or(c.cannotConnect(), c.sign(facts.Failed, facts.Hangs))).with("INTERFACE", all[0].Link.Is)
}

func linkDegraded(c *patient) verdict {
	v := given(present, c.sign(facts.LinkCouldBeFaster))
	active := ports(c.host, func(p *facts.Port) bool { return usable(p) && !p.Device.Software() && !p.Device.EFA() })
	for _, p := range active {
		if p.Layer == facts.Ethernet || !p.State.Shown() && p.Layer == "" && !c.saw(facts.Slow) {
			continue
		}
		// 25 Gb/s Ethernet has one lane, and split HDR and NDR cables have two.
		narrow := p.Width.Is == 1 && (p.Layer == facts.InfiniBand || p.Lane.Is < 20 && p.Lane.Is != 10) || p.Width.Is == 2 && p.Lane.Shown() && p.Lane.Is < 50 && p.Layer == facts.InfiniBand
		modern := strings.HasPrefix(p.Device.Name, "mlx")
		v = strongest(v,
			given(present, about(p, when(narrow, p.Width.Quote))),
			given(present, about(p, when(p.Width.Is < p.BestWidth.Is && p.Width.Is != 2, p.Width.Quote)), p.BestWidth.Quote),
			given(present, about(p, when(p.Lane.Is < p.BestLane.Is, p.Lane.Quote)), p.BestLane.Quote),
			given(present, about(p, when(modern && p.Layer == facts.InfiniBand && p.State.Shown(), cmp.Or(when(p.Gbps.Is <= 10, p.Gbps.Quote), when(p.Lane.Is == 2.5, p.Lane.Quote))))))
		for _, h := range c.Hosts {
			for _, like := range ports(h, in(facts.Active)) {
				if like.Layer == facts.InfiniBand && p.Layer == like.Layer && like.Device.Model == p.Device.Model && (like.Device.Model != "" || c.saw(facts.Slow)) {
					v = strongest(v, given(suspect, about(p, when(speed(p) > 0 && speed(p) < speed(like), cmp.Or(p.Gbps.Quote, p.Lane.Quote))), about(like, cmp.Or(like.Gbps.Quote, like.Lane.Quote))))
				}
			}
		}
	}
	if v.weight == present {
		return v.explaining(c.sign(facts.Slow))
	}
	return v
}

func speed(p *facts.Port) float64 { return cmp.Or(p.Gbps.Is, p.Lane.Is*float64(p.Width.Is)) }

// carries returns what a PCIe link can, in Gb/s.
func carries(l facts.PCIeLink) float64 {
	if l.Speed < 8 {
		return l.Speed * float64(l.Width) * 0.8
	}
	return l.Speed * float64(l.Width) * 128 / 130
}

func pcieDegraded(c *patient) verdict {
	var needed float64
	for _, p := range ports(c.host, usable) {
		needed = max(needed, speed(p))
	}
	v := given(suspect, c.sign(facts.PCIeLimited))
	for _, f := range c.host.PCI {
		// An idle GPU slows its link by design.
		if f.Kind != facts.Adapter && (f.Kind != "" || !c.saw(facts.OnRDMA)) || f.Actual.Width == 0 {
			continue
		}
		if f.Actual.Downgraded || carries(f.Actual) < carries(f.Best) && f.Actual.Speed > 0 {
			w := suspect
			if needed > carries(f.Actual) {
				w = present
			} else if needed > 0 && !c.saw(facts.Slow) {
				w = noted
			}
			v = strongest(v, given(w, f.Quote, cmp.Or(f.Best.Quote, f.Quote), f.Actual.Quote))
		}
	}
	return v.explaining(c.sign(facts.Slow))
}
