package paste

import (
	"cmp"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// The tables of PCI functions and GPUs: lspci and nvidia-smi.

// adapters says by its description which module gives a function its RDMA device.
var adapters = []struct {
	names  []string
	module string
}{
	{[]string{"connectx-2", "connectx-3", "connectx vpi", "mt264", "mt275", "[15b3:6", "[15b3:100"}, "mlx4_ib"},
	{[]string{"mellanox", "connectx", "bluefield", "[15b3:"}, "mlx5_ib"},
	{[]string{"elastic fabric", "device efa", ":efa0]", ":efa1]", ":efa2]", ":efa3]"}, "efa"},
	{[]string{"omni-path", "cornelis"}, "hfi1"},
	{[]string{"e810", "e830", "x722"}, "irdma"},
	{[]string{"netxtreme-e"}, "bnxt_re"},
	{[]string{"chelsio"}, "iw_cxgb4"},
	{[]string{"fastlinq"}, "qedr"},
	{[]string{"iba7322"}, "ib_qib"},
	{[]string{"infiniband"}, ""},
}

func (r *reader) enterFunction(address string) *facts.Function {
	address = strings.TrimPrefix(address, "0000:")
	if i := slices.IndexFunc(r.host.PCI, func(f *facts.Function) bool { return f.Address == address }); i >= 0 && address != "" {
		r.function = r.host.PCI[i]
	} else {
		r.function = &facts.Function{Address: address, Quote: r.quote}
		facts.Add(&r.host.PCI, r.function)
	}
	return r.function
}

func (r *reader) theFunction() *facts.Function {
	if r.function == nil {
		r.enterFunction("")
	}
	return r.function
}

var pciHeading = lazy(`^((?:[[:xdigit:]]{4,8}:)?[[:xdigit:]]{2}:[[:xdigit:]]{2}\.\d) ([^:]+): `)

func (r *reader) readFunction(text string) {
	if len(text) < 12 || text[2] != ':' && text[4] != ':' && text[5] != ':' {
		return
	}
	m := pciHeading().FindStringSubmatch(strings.ToLower(text))
	if m == nil {
		return
	}
	r.rows++
	f, class, all := r.enterFunction(m[1]), m[2], strings.ToLower(r.long)
	f.Kind, f.Quote = facts.Other, r.quote
	switch {
	case strings.Contains(class, "bridge"):
		f.Kind = facts.Bridge
	case strings.Contains(all, "nvidia") && !strings.Contains(all, "connectx") || strings.Contains(all, "instinct") || strings.Contains(all, "amd/ati"):
		f.Kind = facts.GPU
		r.note(facts.HasGPU)
	default:
		if module, ok := adapterModule(all); ok {
			f.Kind, f.Module = facts.Adapter, module
		}
	}
}

func adapterModule(description string) (module string, isAdapter bool) {
	for _, a := range adapters {
		if slices.ContainsFunc(a.names, func(name string) bool { return strings.Contains(description, name) }) {
			return a.module, true
		}
	}
	return "", false
}

func pciRows() []phrase {
	return []phrase{
		// The kernel finds a network function. 0207 and 0c06 are InfiniBand's classes.
		{`pci ([[:xdigit:]:.]{12}): (\S+) type 00 class 0x(02\d\d|0c06)`, func(r *reader, m match) {
			if module, ok := adapterModule(m.groups[2]); ok || m.groups[3] == "0207" || m.groups[3] == "0c06" {
				f := r.enterFunction(m.groups[1])
				f.Kind, f.Module, r.function = facts.Adapter, cmp.Or(f.Module, module), nil
			}
		}},
		{`lnk(cap|sta): (?:port #\d+, )?speed ([\d.]+) ?gt/s(.*?)width x(\d+)`, func(r *reader, m match) {
			link := facts.PCIeLink{Speed: number(m.groups[2]), Width: int(number(m.groups[4])), Quote: r.quote}
			link.Downgraded = strings.Contains(m.groups[3]+m.after, "downgraded")
			if f := r.theFunction(); m.groups[1] == "sta" {
				f.Actual = link
			} else if f.Best.Quote != "" && f.Address == "" {
				r.enterFunction("").Best = link
			} else {
				f.Best = link
			}
		}},
		{`acsctl: (.*)`, func(r *reader, m match) {
			if strings.Contains(m.groups[1], "srcvalid+") || strings.Contains(m.groups[1], "reqredir+") {
				r.theFunction().Redirects = r.quote
			} else {
				r.note(facts.ACSOff)
			}
		}},
		{`^region 1: memory at .*\[size=(\d+[mg])\]`, func(r *reader, m match) {
			if r.function != nil && r.function.Kind == facts.GPU {
				r.host.BAR1 = shown(r, size(m.groups[1], 1))
			}
		}},
		{`(bar1|fb|conf compute protected) memory usage`, func(r *reader, m match) { r.section = m.groups[1] }},
		{`total : (\d+ mib)`, func(r *reader, m match) {
			if r.section == "bar1" {
				r.host.BAR1 = facts.Value[int64]{Is: size(m.groups[1], 1), Quote: "BAR1 " + r.quote}
			}
		}},
		{`bar size \(mib\): ?(\d+)`, func(r *reader, m match) { r.host.BAR1 = shown(r, size(m.groups[1], 1<<20)) }},
	}
}
