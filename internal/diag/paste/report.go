package paste

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// This file reads the lines that only `yonder doctor --report` prints; package live writes them. The rest
// of a report is kernel files, directory listings and failed calls, which are read as in any other text.
// Users keep reports, so a line that a release has printed must stay readable.

var reportPrefixes = []string{"/", "trial: ", "yonder doctor: ", "network interface "}

// A reportLine is a pattern that keeps its case and its spaces, and the function that records its groups.
type reportLine struct {
	expr   func() *regexp.Regexp
	record func(r *reader, m match)
}

var reportLines = []reportLine{
	{lazy(`^yonder doctor: a snapshot of one host(?:, with its addresses masked)?`), func(r *reader, _ match) {
		if r.Observed[facts.Snapshot] != "" { // A second report describes a second host.
			r.AddHost("")
		}
		r.inSnapshot = true
		r.Note(facts.Snapshot)
	}},
	{lazy(`^yonder doctor: the end of the snapshot`), func(r *reader, _ match) { r.inSnapshot = false }},
	{lazy(`^(?:yonder doctor:|/\S+ exists, so) the process is in a container`), records(facts.InContainer)},
	{lazy(`^/sys/class/dmi/id/product_name: EC2 instance type (\S+)`), sets(facts.Instance)},
	{lazy(`^/proc/\w+: the process may lock (\w+) bytes of memory`), func(r *reader, m match) { r.readLimit(m.groups[1], 1, true) }},
	{lazy(`^/dev/shm: (\d+) KiB, of which about (\d+) KiB are free`), func(r *reader, m match) { r.addShm(m.groups[1], m.groups[2]) }},
	{lazy(`^/sys/bus/pci/devices: \d+ functions`), func(r *reader, _ match) { r.AddView(facts.Functions, facts.View{Quote: r.Quote}) }},
	{lazy(`^/sys/bus/pci/devices/(\S+): (adapter|gpu) \w*:\w*(?: for (\w+))?`), func(r *reader, m match) {
		r.AddFunction(m.groups[1], m.groups[2], m.groups[3])
	}},
	{lazy(`^/sys/bus/pci/devices/(\S+): bridge with ACS redirection`), func(r *reader, m match) {
		r.AddFunction(m.groups[1], facts.Bridge, "").Redirects = r.Quote
	}},
	{lazy(`^network interface (\S+) is (up|down)(, on InfiniBand)?, with MTU \d+`), func(r *reader, m match) {
		link := r.SelectLink(m.groups[1])
		link.Off = m.groups[2] == "down"
		link.InfiniBand = link.InfiniBand || m.groups[3] != ""
		link.Complete = true
	}},
	{lazy(`^network interface (\S+) has the address (\S+)`), func(r *reader, m match) {
		if p, err := netip.ParsePrefix(m.groups[2]); err == nil {
			r.SelectLink(m.groups[1])
			r.AddAddress(p)
		}
	}},
	{lazy(`^/proc/self/mountinfo: (\S+) on (/.*?) type (\S+) \((\S*)\)`), func(r *reader, m match) {
		r.AddMount(facts.Mount{Source: m.groups[1], Point: m.groups[2], Type: m.groups[3], Options: strings.Split(m.groups[4], ","), Quote: r.Quote})
	}},
	{lazy(`^/proc/driver/nvidia-fs/modules: nvme is not listed`), records(facts.NoNVFSHooks)},

	{lazy(`^trial: it (?:crashed|hung).*`), records(facts.TrialBroke)},
	{lazy(`^trial: libibverbs lists (\S+)`), func(r *reader, m match) {
		r.SelectDevice(m.groups[1])
		r.AddName(facts.VerbsDevices, m.groups[1])
	}},
	{lazy(`^trial: (\S+) has vendor_id (\w+) and max_sge_rd (\d+)`), func(r *reader, m match) {
		device := r.SelectDevice(m.groups[1])
		device.Vendor = facts.Int(m.groups[2])
		device.Reads = quoted(r, facts.Int(m.groups[3]) > 0)
	}},
	{lazy(`^trial: the file is (/.*)`), sets(facts.File)},
	{lazy(`^trial: the file is persisted by ([a-z-]+)`), sets(facts.Persist)},
	{lazy(`^trial: the file does not open with O_DIRECT`), records(facts.NoDirectIO)},
	{lazy(`^trial: the file registers with \S+`), records(facts.FileRegisters)},
	{lazy(`^trial: the file registers on demand with \S+`), records(facts.FileRegisters, facts.FileRegistersOnDemand)},
}

// readReportLine reports whether the current line is one of reportLines, and records it if so.
func (r *reader) readReportLine() bool {
	if !slices.ContainsFunc(reportPrefixes, func(prefix string) bool { return strings.HasPrefix(r.raw, prefix) }) {
		return false
	}
	for _, l := range reportLines {
		if groups := l.expr().FindStringSubmatch(r.joined); groups != nil {
			r.endCommand()
			r.Quote = facts.NewQuote(groups[0])
			l.record(r, match{groups: groups})
			return true
		}
	}
	return false
}
