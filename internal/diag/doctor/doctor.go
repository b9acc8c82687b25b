// Package doctor turns facts into findings. It has one rule for each cause, and uses the same rules
// whether the facts come from pasted text or from this machine.
package doctor

import (
	"cmp"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/diag/facts"
	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// A Finding is a cause, as the doctor reports it.
type Finding struct {
	ID       string `json:"id"`
	Severity string `json:"severity"` // "fault", "warning" or "note"
	Summary  string `json:"summary"`
	Evidence string `json:"evidence"` // one line for each quote
	Fix      string `json:"fix"`
	Risk     string `json:"risk,omitempty"`
	// Next says what to paste next, if the evidence leaves the cause uncertain.
	Next string `json:"next,omitempty"`
}

// Fault is the severity of what is certainly wrong.
const Fault = "fault"

var severities = [...]string{noted: "note", suspect: "warning", present: Fault, likely: "warning", proven: Fault}

// A rule decides whether one cause applies. It judges each host in turn, and the strongest verdict counts.
type rule struct {
	id    string
	judge func(s *scope) verdict
	// next holds the commands whose output would confirm the cause or rule it out.
	next string
}

// rules lists root causes before their consequences, because this order breaks ties between findings.
var rules = []rule{
	{"no-rdma-device", noDevice, "lspci; ls /sys/class/infiniband"},
	{"rdma-module-missing", moduleMissing, "lsmod; ls /sys/class/infiniband /dev/infiniband"},
	{"container-no-rdma-device", deviceFileMissing, "ls /sys/class/infiniband_verbs /dev/infiniband"},
	{"verbs-provider-missing", providerMissing, "ls /sys/class/infiniband /dev/infiniband /etc/libibverbs.d; ibv_devices"},
	{"no-subnet-manager", noSubnetManager, "ibstat"},
	{"port-down", portDown, "ibstat"},
	{"efa-fork-unsafe", forkUnsafe, "uname -r; grep Huge /proc/meminfo"},
	{"efa-no-rdma-read", efaCannotRead, "ibv_devinfo -v; cat /sys/devices/virtual/dmi/id/product_name"},
	{"efa-no-rdma-write", efaCannotWrite, "ibv_devinfo -v; cat /sys/devices/virtual/dmi/id/product_name"},
	{"efa-no-rc-qp", efaHasNoConnections, "ibv_devinfo"},
	{"fsdax-needs-odp", fsdaxUnpinnable, "mount | grep dax; ibv_devinfo -v"},
	{"gpu-dmabuf-unsupported", noDMABuf, "uname -r; cat /proc/driver/nvidia/version"},
	{"gpu-bar1-exhausted", barExhausted, "nvidia-smi -q -d MEMORY"},
	{"gpu-peermem-missing", peerMemoryMissing, "lsmod | grep -E 'nv|peer'"},
	{"file-mapping-not-pinnable", mappingUnpinnable, "cat /proc/PID/maps; uname -r"},
	{"efa-mr-page-limit", efaPageLimit, "ulimit -l; grep Huge /proc/meminfo"},
	{"memlock-limit", memlockLimit, "grep locked /proc/PID/limits"},
	{"shm-too-small", shmTooSmall, "df -h /dev/shm"},
	{"cma-ptrace-denied", ptraceDenied, "sysctl kernel.yama.ptrace_scope; grep Seccomp /proc/PID/status"},
	{"efa-security-group", securityGroup, "aws ec2 describe-security-groups --group-ids GROUP"},
	{"iommu-blocks-p2p", iommuBlocks, "cat /proc/cmdline; sudo dmesg | grep -E 'DMAR|AMD-Vi|smmu'"},
	{"pcie-acs-redirect", acsRedirects, "sudo lspci -vvv | grep -E '^[0-9a-f]|ACSCtl'"},
	{"rdma-netdev-no-ip", noAddress, "ibdev2netdev; ip addr"},
	{"rdma-cm-wrong-address", wrongAddress, "ibdev2netdev; ip addr"},
	{"roce-mtu-mismatch", mtuMismatch, "ibv_devinfo"},
	{"roce-gid-index", wrongGID, "show_gids"},
	{"fi-hints-no-match", hintsMismatch, "FI_LOG_LEVEL=info PROGRAM; fi_info"},
	{"gds-config-broken", func(s *scope) verdict { return given(suspect, s.evidence(facts.CuFileConfigBroken)) }, "cat /etc/cufile.json"},
	{"gds-compat-forced", compatForced, "cat /etc/cufile.json; env | grep CUFILE"},
	{"gds-p2pdma-nvmeof", p2pdmaOverFabrics, "cat /etc/cufile.json; sudo nvme list-subsys"},
	{"gds-nvidia-fs-missing", nvidiaFSMissing, "lsmod | grep nvidia; gdscheck -p"},
	{"gds-ext4-data-ordered", journalUnordered, "findmnt -T FILE"},
	{"gds-unsupported-fs", unsupportedFileSystem, "findmnt -T FILE; cat cufile.log"},
	{"gds-nvme-not-registered", nvmeUnregistered, "cat /proc/driver/nvidia-fs/modules; findmnt -T FILE"},
	{"dax-system-ram", daxAsRAM, "daxctl list"},
	{"ddio-not-durable", stopsInCache, "grep . /sys/bus/nd/devices/region*/persistence_domain"},
	{"pcie-link-degraded", pcieDegraded, "sudo lspci -vv | grep -E '^[0-9a-f]|Lnk(Cap|Sta):'; ibstatus"},
	{"link-degraded", linkDegraded, "sudo iblinkinfo; ibstatus"},
	{"volatile-medium", volatileFile, ""},
	{"trial-broke", func(s *scope) verdict { return given(present, s.evidence(facts.TrialBroke)) }, ""},
	{"soft-rdma-no-offload", softwareDevice, ""},
}

// Diagnose returns the findings, the leading cause first.
func Diagnose(f *facts.Facts) []Finding {
	type ranked struct {
		Finding
		weight
	}
	var all []ranked
	for _, r := range rules {
		var v verdict
		for _, h := range f.Hosts {
			v = strongest(v, r.judge(&scope{f, h}))
		}
		if v.weight != nothing {
			all = append(all, ranked{r.report(v), v.weight})
		}
	}
	slices.SortStableFunc(all, func(a, b ranked) int { return cmp.Compare(b.weight, a.weight) })
	findings := []Finding{}
	whole := &scope{Facts: f}
	// A note does not explain a failure, unless it says that the device is software.
	unexplained := all == nil || all[0].weight == noted && all[0].ID != "soft-rdma-no-offload"
	if next, ok := whole.undecided(); ok && unexplained {
		findings = append(findings, next)
	}
	for _, r := range all {
		findings = append(findings, r.Finding)
	}
	return append(findings, whole.fileNotes(findings)...)
}

func (r rule) report(v verdict) Finding {
	cause := diag.CauseOf(r.id)
	f := Finding{ID: r.id, Severity: severities[v.weight], Summary: cause.Summary, Evidence: joinQuotes(v.evidence...), Risk: cause.Risk}
	f.Fix = strings.NewReplacer(v.names...).Replace(cause.Fix)
	if v.weight == likely || v.weight == suspect {
		f.Next = r.next
	}
	return f
}

// joinQuotes returns the distinct quotes, one on each line and safe to print.
func joinQuotes(quotes ...facts.Quote) string {
	var lines []string
	for _, q := range quotes {
		if line := sanitize.Text(string(q)); q != "" && !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n")
}
