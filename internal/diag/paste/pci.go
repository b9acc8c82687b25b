package paste

import (
	"cmp"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// This file reads the tools that describe PCI functions and GPUs: lspci and nvidia-smi.

// adapters maps words in lspci's description of an adapter to the kernel module that gives it RDMA.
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

// currentFunction returns the current PCI function. If grep has removed its heading, it adds one with no address.
func (r *reader) currentFunction() *facts.Function {
	if r.Function == nil {
		r.SelectFunction("")
	}
	return r.Function
}

var pciHeading = lazy(`^((?:[[:xdigit:]]{4,8}:)?[[:xdigit:]]{2}:[[:xdigit:]]{2}\.\d) ([^:]+): `)

// readFunction reads the line with which lspci begins a function.
func (r *reader) readFunction(text string) {
	if len(text) < 12 || text[2] != ':' && text[4] != ':' && text[5] != ':' {
		return
	}
	m := pciHeading().FindStringSubmatch(strings.ToLower(text))
	if m == nil {
		return
	}
	r.rows++
	address, class := m[1], m[2]
	description := strings.ToLower(r.joined)
	has := func(word string) bool { return strings.Contains(description, word) }
	module, isAdapter := adapterModule(description)
	kind := facts.Other
	switch {
	case strings.Contains(class, "bridge"):
		kind = facts.Bridge
	case has("nvidia") && !has("connectx") || has("instinct") || has("amd/ati"):
		kind = facts.GPU
	case isAdapter:
		kind = facts.Adapter
	}
	r.AddFunction(address, kind, module)
}

func adapterModule(description string) (module string, isAdapter bool) {
	for _, a := range adapters {
		if slices.ContainsFunc(a.names, func(name string) bool { return strings.Contains(description, name) }) {
			return a.module, true
		}
	}
	return "", false
}

func pciRows() []pattern {
	return []pattern{
		// The kernel logs each function that it finds. The classes 0207 and 0c06 are InfiniBand.
		{`pci ([[:xdigit:]:.]{12}): (\S+) type 00 class 0x(02\d\d|0c06)`, func(r *reader, m match) {
			if module, ok := adapterModule(m.groups[2]); ok || m.groups[3] == "0207" || m.groups[3] == "0c06" {
				f := r.SelectFunction(m.groups[1])
				f.Kind = facts.Adapter
				f.Module = cmp.Or(f.Module, module)
				r.Function = nil
			}
		}},
		{`lnk(cap|sta): (?:port #\d+, )?speed ([\d.]+) ?gt/s(.*?)width x(\d+)`, func(r *reader, m match) {
			link := facts.PCIeLink{Speed: facts.Number(m.groups[2]), Width: facts.Int(m.groups[4]), Quote: r.Quote}
			link.Downgraded = strings.Contains(m.groups[3]+m.after, "downgraded")
			if f := r.currentFunction(); m.groups[1] == "sta" {
				f.Actual = link
			} else if f.Best.Quote != "" && f.Address == "" {
				r.SelectFunction("").Best = link
			} else {
				f.Best = link
			}
		}},
		{`acsctl: (.*)`, func(r *reader, m match) {
			if strings.Contains(m.groups[1], "srcvalid+") || strings.Contains(m.groups[1], "reqredir+") {
				r.currentFunction().Redirects = r.Quote
			} else {
				r.Note(facts.ACSOff)
			}
		}},
		{`^region 1: memory at .*\[size=(\d+[mg])\]`, func(r *reader, m match) {
			if r.Function != nil && r.Function.Kind == facts.GPU {
				r.Host.BAR1 = quoted(r, facts.Size(m.groups[1], 1))
			}
		}},
		{`(bar1|fb|conf compute protected) memory usage`, func(r *reader, m match) { r.section = m.groups[1] }},
		{`total : (\d+ mib)`, func(r *reader, m match) {
			if r.section == "bar1" {
				r.Host.BAR1 = facts.Value[int64]{Is: facts.Size(m.groups[1], 1), Quote: "BAR1 " + r.Quote}
			}
		}},
		{`bar size \(mib\): ?(\d+)`, func(r *reader, m match) { r.Host.BAR1 = quoted(r, facts.Size(m.groups[1], 1<<20)) }},
	}
}
