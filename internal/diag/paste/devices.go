package paste

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// The tables of RDMA devices: ibv_devinfo, ibv_devices, ibstat, ibstatus, ibportstate, iblinkinfo, opainfo, rdma, show_gids and ibdev2netdev.

// enter makes a device the one that is being read about.
func (r *reader) enter(name string) {
	r.rows++
	r.port = nil
	if i := slices.IndexFunc(r.host.Devices, func(d *facts.Device) bool { return d.Name == name }); i >= 0 {
		r.device = r.host.Devices[i]
		return
	}
	r.device = &facts.Device{Name: strings.Clone(name), Quote: r.quote}
	if len(r.host.Devices) < maxDevices {
		r.host.Devices = append(r.host.Devices, r.device)
	}
	r.note(facts.OnRDMA)
}

const maxDevices, maxPorts, maxGIDs = 64, 8, 64

// describe is enter for a tool that describes a device once. A second time with no prompt between is of another host.
func (r *reader) describe(tool, name string) {
	r.enter(name)
	if strings.Contains(r.described[r.device], tool) && (r.host.Name == "" || !r.prompted) && len(r.Hosts) < maxHosts {
		r.newHost("")
		r.enter(name)
	}
	if slices.Contains(r.host.Devices, r.device) && !strings.Contains(r.described[r.device], tool) && len(r.described[r.device]) < 200 {
		r.described[r.device] += tool
	}
	r.section = ""
}

func (r *reader) enterPort(n int) *facts.Port {
	if r.device == nil {
		r.enter("")
	}
	if i := slices.IndexFunc(r.device.Ports, func(p *facts.Port) bool { return p.Number == n }); i >= 0 {
		r.port = r.device.Ports[i]
	} else if r.port = (&facts.Port{Device: r.device, Number: n}); len(r.device.Ports) < maxPorts {
		r.device.Ports = append(r.device.Ports, r.port)
	}
	return r.port
}

func (r *reader) thePort() *facts.Port {
	if r.port == nil {
		r.enterPort(1)
	}
	return r.port
}

var (
	portState = lazy(`^(?:\d: ?|port_)?(down|offline|init|armed|active)`)
	rate      = lazy(`^([\d.]+)(?: gb/sec \((\d+)x)?`)
)

// state takes a port's state in any tool's spelling. Under a grep, the ports follow each other with no heading.
func (r *reader) state(value string, headless bool) {
	m := portState().FindStringSubmatch(value)
	if m == nil || r.device == nil && !strings.HasPrefix(value, "port_") && !strings.Contains(value, ":") && m[1] != facts.Init && len(r.commands) == 0 && r.Signs[facts.OnRDMA] == "" {
		return
	}
	if p := r.thePort(); headless && p.State.Shown() && r.stated == p {
		r.enterPort(len(r.device.Ports) + 1)
	}
	state := map[string]string{"offline": facts.Down, "armed": facts.Active}[m[1]]
	if state == "" {
		state = m[1]
	}
	r.port.State, r.stated = shown(r, state), r.port
}

func (r *reader) layer(value string) {
	if strings.HasPrefix(value, "eth") {
		r.thePort().Layer = facts.Ethernet
	} else if strings.HasPrefix(value, "infiniband") || value == "ib" {
		r.thePort().Layer = facts.InfiniBand
	}
}

func (r *reader) rate(value string) {
	if m := rate().FindStringSubmatch(value); m != nil {
		p := r.thePort()
		p.Gbps = shown(r, number(m[1]))
		if m[2] != "" {
			p.Width, p.Lane = shown(r, int(number(m[2]))), shown(r, number(m[1])/max(number(m[2]), 1))
		}
	}
}

func (r *reader) gid(index int, address string, version int) {
	p := r.thePort()
	i := slices.IndexFunc(p.GIDs, func(g facts.GID) bool { return g.Index == index })
	if i < 0 && len(p.GIDs) < maxGIDs {
		i, p.GIDs = len(p.GIDs), append(p.GIDs, facts.GID{Index: index, Quote: r.quote})
	}
	if a, err := netip.ParseAddr(address); i >= 0 && err == nil {
		p.GIDs[i].Address = a.Unmap()
	}
	if i >= 0 && version != 0 {
		p.GIDs[i].Version = version
	}
}

// deviceKeys has the keys that tools print before a colon.
var deviceKeys = map[string]func(r *reader, value string){
	"hca_id": func(r *reader, v string) {
		name, _, _ := strings.Cut(v, " ")
		r.describe("ibv_devinfo", r.cased(name))
		r.list(facts.VerbsDevices, r.device.Name)
	},
	"vendor_id":        onDevice(func(r *reader, v string) { r.device.Vendor = int64(number(v)) }),
	"vendor_part_id":   onDevice(func(r *reader, v string) { r.device.Model = "mt" + v }),
	"ca type":          onDevice(func(r *reader, v string) { r.device.Model = v }),
	"max_sge_rd":       onDevice(func(r *reader, v string) { r.device.Reads = shown(r, number(v) > 0) }),
	"general_odp_caps": onDevice(func(r *reader, v string) { r.device.ODP = shown(r, strings.Contains(v, "odp_support")) }),
	"port": onDevice(func(r *reader, v string) {
		if len(v) == 1 {
			r.enterPort(int(number(v)))
		}
	}),
	"state":          func(r *reader, v string) { r.state(v, true) },
	"portstate":      func(r *reader, v string) { r.state(v, true) },
	"linkstate":      nearEnd(func(r *reader, v string) { r.state(v, false); r.layer("ib") }),
	"phys_state":     onDevice(physical),
	"phys state":     onDevice(physical),
	"physical state": onDevice(physical),
	"link_layer":     onDevice((*reader).layer),
	"link layer":     onDevice((*reader).layer),
	"rate":           onDevice((*reader).rate),
	"active_mtu": func(r *reader, v string) {
		if p := r.thePort(); p.MTU.Shown() && p.MTU.Is != int(number(v)) && r.device.Name == "" {
			r.newHost("")
		}
		r.thePort().MTU = shown(r, int(number(v)))
	},
	"active_width":          func(r *reader, v string) { r.thePort().Width = shown(r, int(number(v))) },
	"active_speed":          func(r *reader, v string) { r.thePort().Lane = shown(r, number(v)) },
	"linkwidthactive":       nearEnd(func(r *reader, v string) { r.thePort().Width = shown(r, int(number(v))) }),
	"linkwidthsupported":    nearEnd(func(r *reader, v string) { r.thePort().BestWidth = shown(r, min(int(largestNumber(v)), 4)) }),
	"linkspeedactive":       nearEnd(func(r *reader, v string) { faster(r, &r.thePort().Lane, v) }),
	"linkspeedextactive":    nearEnd(func(r *reader, v string) { faster(r, &r.thePort().Lane, v) }),
	"linkspeedsupported":    nearEnd(func(r *reader, v string) { faster(r, &r.thePort().BestLane, v) }),
	"linkspeedextsupported": nearEnd(func(r *reader, v string) { faster(r, &r.thePort().BestLane, v) }),
	"peer portinfo":         func(r *reader, _ string) { r.section = "peer" },

	"provider": func(r *reader, v string) {
		c, _ := r.ran("fi_info")
		r.domain = &facts.Domain{Provider: v, Sifted: c.partial || len(c.filters) > 0 || c.has("-t", "--ep_type", "-c", "-d"), Quote: r.quote}
		facts.Add(&r.host.Domains, r.domain)
	},
	"domain": func(r *reader, v string) {
		if r.domain != nil {
			r.domain.Name, r.domain.Quote = v, r.quote
		}
	},
	"type": func(*reader, string) {}, // It tells nothing, but may begin a line that has other keys run together.
}

func physical(r *reader, v string) {
	r.thePort().Physical = shown(r, strings.Trim(strings.ReplaceAll(v, "_", ""), "0123456789:() "))
}

func faster(r *reader, speed *facts.Value[float64], v string) {
	if gbps := largestNumber(v); gbps > speed.Is && strings.Contains(v, "gbps") {
		*speed = shown(r, gbps)
	}
}

func onDevice(f func(*reader, string)) func(*reader, string) {
	return func(r *reader, v string) {
		if r.device != nil {
			f(r, v)
		}
	}
}

func nearEnd(f func(*reader, string)) func(*reader, string) {
	return func(r *reader, v string) {
		if r.section != "peer" {
			f(r, v)
		}
	}
}

var (
	// A web page may run a table's lines together.
	anyKey   = lazy(`(?:^| )(hca_id|vendor_id|ca type|port|phys[_ ]state|physical state|state|link[_ ]layer|rate|active_\w+|max_\w+|sm[_ ]lid|base lid|port_l\w+|provider|fabric|domain|version|type|protocol) ?:`)
	portLine = lazy(`^port (\d):$`)
)

func (r *reader) readKeys(text string) {
	key, value, ok := strings.Cut(text, ":")
	if !ok || len(key) > 24 {
		return
	}
	key = strings.ToLower(strings.TrimSpace(key))
	if m := portLine().FindStringSubmatch(key + ":" + value); m != nil && r.device != nil {
		r.enterPort(int(number(m[1])))
		r.stated = nil
	}
	take := deviceKeys[key]
	if take == nil {
		return
	}
	value = strings.ToLower(strings.TrimLeft(value, ". "))
	if key == "port" {
		r.stated = nil
	}
	if strings.Count(value, ": ") < 3 {
		take(r, value)
		return
	}
	lower := strings.ToLower(text)
	all := anyKey().FindAllStringSubmatchIndex(lower, 200)
	for i, at := range all {
		end := len(lower)
		if i+1 < len(all) {
			end = all[i+1][0]
		}
		if take := deviceKeys[lower[at[2]:at[3]]]; take != nil {
			take(r, strings.TrimSpace(lower[at[1]:end]))
		}
	}
}

func deviceRows() []phrase {
	port := func(r *reader, name, n string) *facts.Port {
		r.enter(r.cased(name))
		r.stated = nil
		return r.enterPort(int(number(n)))
	}
	gidRow := func(r *reader, m match) {
		p := port(r, m.groups[1], m.groups[2])
		rest := gidTail().FindStringSubmatch(strings.ToLower(r.long))
		r.gid(int(number(m.groups[3])), m.groups[4], 0)
		if rest != nil {
			r.gid(int(number(m.groups[3])), "", int(number(rest[1])))
			if rest[2] != "" && !p.Link.Shown() {
				p.Link = shown(r, r.cased(rest[2]))
			}
			if rest[1] == "2" {
				p.Layer = facts.Ethernet
			}
		}
	}
	return []phrase{
		{`^ca '(\S+)'`, func(r *reader, m match) {
			r.describe("ibstat", r.cased(m.groups[1]))
			r.readKeys(strings.TrimSpace(m.after))
		}},
		{`infiniband device '(\S+)' port (\d)`, func(r *reader, m match) {
			r.describe("ibstatus"+m.groups[2], r.cased(m.groups[1]))
			port(r, m.groups[1], m.groups[2])
		}},
		{`^(\w+):(\d) portgid:`, func(r *reader, m match) { port(r, m.groups[1], m.groups[2]).Layer = facts.InfiniBand }},
		{`^odp_support$`, func(r *reader, _ match) {
			if r.device != nil {
				r.device.ODP = shown(r, true)
			}
		}},
		{`gid\[ ?(\d+)\]: ([[:xdigit:]:.]+)(?:, roce v(\d))?`, func(r *reader, m match) { r.gid(int(number(m.groups[1])), m.groups[2], int(number(m.groups[3]))) }},
		{`^(\w+) (\d) (\d+) ((?:fe80|0000):[[:xdigit:]:]+)`, gidRow},
		{`^(\w+) (\d) (\d+) ([[:xdigit:]:]{39}) v2 `, gidRow},
		{`(\w+)/(\d):? (.*?)state (\w+) physical_state (\w+)`, func(r *reader, m match) {
			p := port(r, m.groups[1], m.groups[2])
			r.state(m.groups[4], false)
			physical(r, m.groups[5])
			if _, link, ok := strings.Cut(r.long, " netdev "); ok && strings.Count(r.long[:len(r.long)-len(link)], "physical_state") == 1 {
				link, _, _ = strings.Cut(link, " ")
				p.Link, p.Layer = shown(r, link), facts.Ethernet
			}
			if strings.Contains(m.groups[3], "sm_lid") {
				p.Layer = facts.InfiniBand
			}
		}},
		{`^(?:[[:xdigit:]:.]{12} )?(\w+) .*?port (\d)(?: \((\w+) ?\))? ==> (\S+) \((up|down)\)`, func(r *reader, m match) {
			p := port(r, m.groups[1], m.groups[2])
			p.Link, p.NoCarrier = shown(r, r.cased(m.groups[4])), ""
			if m.groups[5] == "down" {
				p.NoCarrier = r.quote
			}
			r.state(m.groups[3], false)
		}},
		{`^device node guid$`, func(r *reader, _ match) { r.section = "ibv_devices"; r.rows++ }},
		{`==\(.*\)==>.*could be`, means(facts.LinkCouldBeFaster)},
	}
}

var (
	gidTail   = lazy(`^\S+ \d \d+ \S+ (?:[\d.]+ )?v([12])(?: ([\w.-]+))?`)
	deviceRow = lazy(`^(\w+) [[:xdigit:]]{16}$`)
)
