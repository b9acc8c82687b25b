package paste

import (
	"net/netip"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// What may stand anywhere: in a command, a file, a log or a sentence. These are matched with their spaces.

const deviceName = `(?:mlx[45]_(?:bond_)?\d+|(?:hfi1|efa|bnxt_re|cxgb4|irdma|qedr|qib|erdma|ionic|mana)_?\d+|(?:rxe|siw)\w*|(?:rdma|roce|ib|iw)p\d+s\d+\w*)`

var wantedDevice = lazy(deviceName + `(?::\d)?`)

func settings() []phrase {
	gidIndex := func(r *reader, m match) { r.useGID(facts.GIDUse{Index: int(number(m.groups[1]))}) }
	want := func(r *reader, m match) {
		for _, name := range wantedDevice().FindAllString(m.groups[1], 16) {
			addNew(r, &r.Wanted, name)
		}
	}
	return []phrase{
		{`(?:nccl_ib_hca|ucx_net_devices|btl_openib_if_include|yonder_devices)(?:=| set to | set by environment to | )["'=]?([a-z][\w:,]*)`, want},
		{`(?:_bw|_lat|pingpong)\b[^|;]*? (?:-d ?|--ib-dev[= ])(\w+)`, want},
		{`network devices? ('[\w:',]+)`, want},
		{`(?:gid_index|gid-index|gid index|gid-idx|gid_idx)(?: ?[=:] ?| set by environment to | set to | is | )"?(\d+)`, gidIndex},
		{`(?:_bw|_lat)\b[^|;]*? -x ?(\d+)`, gidIndex},
		{`pingpong\b[^|;]*? -g ?(\d+)`, gidIndex},
		{`(?:^mtu ?: |--mtu[= ]|ibv_mtu_|path_mtu[=: ]+)(256|512|1024|2048|4096)\b`, func(r *reader, m match) { addNew(r, &r.MTUs, int(number(m.groups[1]))) }},
		{`active[_ ]mtu(?:s of |s? ?= ?| is | of )(256|512|1024|2048|4096)\b`, func(r *reader, m match) { addNew(r, &r.MTUs, int(number(m.groups[1]))) }},
		{`(?:_bw|_lat|pingpong)\b[^|;]*? -m ?(256|512|1024|2048|4096)\b`, func(r *reader, m match) { addNew(r, &r.MTUs, int(number(m.groups[1]))) }},
		{`(?:_bw|_lat|perftest)\b[^|;]*? (?:-s ?|--size[= ])(\d+[kmg]?)\b`, func(r *reader, m match) { r.asked(size(m.groups[1], 1)) }},
		{`(?:traddr=|rping .*?-a ?|connect(?:ing)? to |_addr\S{0,3} )(\d+\.\d+\.\d+\.\d+)`, func(r *reader, m match) {
			if a, err := netip.ParseAddr(m.groups[1]); err == nil {
				addNew(r, &r.Targets, a)
			}
		}},
		{`--mmap[= ](/\S+)|opening file (/\S+)|gdsio .*?-[fd] (/\S+)|^trial: the file is (/.*)`, func(r *reader, m match) {
			r.set(facts.File, r.cased(strings.Join(m.groups[1:], "")))
			if m.groups[1] != "" {
				r.note(facts.UsesFileMapping)
			}
		}},
		{`ptrace_scope(?: ?[=:] ?| is (?:set to )?)(\d)`, func(r *reader, m match) { r.set(facts.PtraceScope, m.groups[1]) }},
		{`force_compat_mode["']? ?[=:] ?["']?(true|false|1|0)\b`, option(facts.ForceCompat)},
		{`(?:use_pci_p2pdma|cufile_use_pcip2pdma)["']? ?[=:] ?["']?(true|false|1|0)\b`, option(facts.P2PDMA)},
		{`(?:ulimit -l|memlock(?: limit)?|max locked memory|locked memory limit)['"` + "`" + `]? (?:is |was |shows |returns |reports |gives |says |-> |=> |= )(?:set to |only |just |already |still )*['"` + "`" + `]?(unlimited|\d+)( ?[kmg]i?b?\b)?`, func(r *reader, m match) {
			r.limit(m.groups[1], size("1"+m.groups[2], 1024), false)
		}},
		{`--ulimit[ =]memlock=(-1|\d+)`, func(r *reader, m match) { r.limit(m.groups[1], 1, false) }},
		{`\b([a-z][a-z]?[a-z]?\d[a-z\d-]{0,9}\.(?:\d{0,2}xlarge|large|metal|medium|micro|small))\b`, instance},
		{`\b(c5n|p3dn|g4dn|m5dn|r5dn|m5zn|i3en|p4de?|c7gn|hpc7g|hpc6a|hpc7a|trn1n?)\b`, instance},
		{`(?:docker|podman|nerdctl) run (.*)`, func(r *reader, m match) {
			given := strings.Contains(m.groups[1], "infiniband") || strings.Contains(m.groups[1], "--privileged") || strings.Contains(m.groups[1], "/dev:/dev")
			r.note(facts.InContainer)
			if !given && !strings.HasSuffix(m.groups[1], `\`) {
				r.note(facts.NotGivenDevices)
			}
		}},
		{`--device[= ]\S*infiniband|--privileged|privileged: true|rdma/\w+|vpc\.amazonaws\.com/efa|nvidia\.com/(?:hostdev|mlnx|roce|rdma)`, means(facts.GivenDevices, facts.InContainer)},
	}
}

func instance(r *reader, m match) {
	if have := r.Settings[facts.Instance]; !strings.Contains(have.Is, ".") {
		r.set(facts.Instance, m.groups[1])
	}
}

// option takes one of cuFile's options, unless it is in a comment. One that is on anywhere is on.
func option(name facts.Setting) func(*reader, match) {
	return func(r *reader, m match) {
		before := strings.ReplaceAll(m.before, "://", "")
		if strings.HasSuffix(strings.TrimRight(before, `" `), "//") || strings.HasSuffix(strings.TrimRight(before, `" `), "#") ||
			strings.LastIndex(before, "/*") > strings.LastIndex(before, "*/") || r.inComment {
			return
		}
		r.note(facts.UsesCuFile)
		if r.Settings[name].Is != "true" {
			r.set(name, map[string]string{"true": "true", "1": "true", "false": "false", "0": "false"}[m.groups[1]])
		}
	}
}

// A denial shortly before a word takes its meaning away.
var denial = lazy(`\b(?:no|not|never|without|isn't|don't|doesn't|outside(?: of)?)(?: (?:a|an|any|the|in|inside|using|use|running|on))* $`)

// mentions is means for words that may be denied.
func mentions(signs ...facts.Sign) func(*reader, match) {
	return func(r *reader, m match) {
		if !denial().MatchString(m.before[max(len(m.before)-40, 0):]) {
			r.note(signs...)
		}
	}
}

func prose() []phrase {
	return []phrase{
		{`\b(?:docker|containers?|containerd|kubernetes|kubectl|k8s|pods?|podman|singularity|apptainer|enroot|lxc)\b|/\.dockerenv`, mentions(facts.InContainer)},
		{`\befa\b|\befa_|_efa_|elastic fabric adapter|vendor.{0,6}0x1d0f`, mentions(facts.OnEFA, facts.OnRDMA)},
		{`\broce`, mentions(facts.OnRoCE, facts.OnRDMA)},
		{`infiniband|rdma|verbs|ibv_|mlx[45]_|mellanox|connectx|net/ib|\bucx\b|libfabric`, means(facts.OnRDMA)},
		{`\b(rxe\w*\d|siw\w*\d|rxe_\w+|siw_\w+)\b|soft-? ?(?:roce|iwarp)|rdma_rxe`, func(r *reader, m match) {
			if !strings.Contains(r.raw, "couldn't load") && !moduleRow().MatchString(r.raw) {
				mentions(facts.OnSoftware)(r, m)
			}
		}},
		{`ibv_qpt_rc|_rc_pingpong|rc_verbs|rc_mlx5|\brc (?:qp|queue|transport|connection)|rdma_cm|rdmacm|\bopenib\b|rping`, means(facts.UsesRC)},
		{`rdma[ _-]read|remote_read|ib_read_|fi_read|use_device_rdma=1`, means(facts.UsesReads)},
		{`rdma[ _-]write|remote_write|ib_write_|fi_write`, means(facts.UsesWrites)},
		{`use_cuda|use_rocm|cudamalloc|cumemalloc|hipmalloc|gpu (?:memory|buffer|pointer|tensor|address)|cuda (?:memory|buffer|pointer|tensor)|device (?:memory|buffer|pointer)|\(cuda\)|\bvram\b|gpu ?direct|gdrdma|\bgdr\b|_gdr_|type = 2\)|hmem_cuda|-m cuda|-d cuda|\bd d\b|via p2p|p2pbandwidth|simplep2p|peer-to-peer`, means(facts.UsesGPUMemory, facts.HasGPU)},
		{`nccl|nvidia|\bcuda|\bgpus?\b|\bp2p\b|rocm`, means(facts.HasGPU)},
		{`cufile|cufio|gdsio|gdscheck|\bgds\b|gpu ?direct storage|kvikio`, means(facts.UsesCuFile)},
		{`prot_read(?:[,)]| only|$)|read-?only (?:mapping|memory|mmap|buffer|file|page|region)|(?:mapped|mmap'?e?d) read-?only|\.rodata|const (?:buffer|array|data)|string literal`, mentions(facts.UsesReadOnlyMapping)},
		{`mmap\S* (?:of )?(?:a |the )?(?:\w+ )?file|(?:memory[ -]|m)mapped file|file[ -]backed|file mapping|file .{0,30}mmap|map_shared, ?fd`, mentions(facts.UsesFileMapping)},
		{`fs-?dax|fs dax|filesystem dax|-o dax|\bdax (?:mount|file ?system|option|file)|mounted with dax|/mnt/pmem`, mentions(facts.OnFSDAX, facts.OnPersistentMemory)},
		{`pmem|nvdimm|optane|persistent memory|dcpmm|devdax|/dev/dax`, means(facts.OnPersistentMemory)},
		{`system-ram|dax_kmem|kmem[ _]dax`, mentions(facts.SystemRAM)},
		{`\bddio\b`, means(facts.DDIO)},
		{`nvme-?of\b(?: [^:]|[^ ]|$)|nvme over (?:fabrics|rdma|tcp|roce)|nvme[ _-]rdma\b|nvme connect`, func(r *reader, m match) {
			if !moduleRow().MatchString(r.raw) && !strings.HasPrefix(m.groups[0], "nvmeof.") {
				r.note(facts.OnNVMeOF)
			}
		}},
		{`overlayfs|\bzfs\b|\bbtrfs\b|\blvm\b|device[ -]mapper|/dev/mapper/|/dev/dm-`, means(facts.OnOddFileSystem)},
		{`slurm|\bsrun\b|sbatch|\bpbs\b|qsub|\blsf\b|systemd`, means(facts.UnderScheduler)},
		{`\bmtu\b`, func(r *reader, _ match) {
			if !strings.Contains(r.raw, "_mtu") && !strings.Contains(r.raw, "<") && !strings.HasPrefix(r.raw, "Mtu") && !strings.Contains(r.raw, "NCCL INFO") {
				r.note(facts.MTUMentioned)
			}
		}},
		{`\b(sg-[[:xdigit:]]{8,17})\b`, func(r *reader, m match) { r.set(facts.Group, m.groups[1]) }},
		{`\b(nv_peer_mem|nvidia[-_]peermem|efa_nv_peermem)`, func(r *reader, m match) { r.set(facts.PeerModule, strings.ReplaceAll(m.groups[1], "-", "_")) }},
		{`dma-?buf`, mentions(facts.UsesDMABuf)},
		{`ethernet (?:ip|address|interface|hostname)|(?:management|public) (?:ip|address|network)`, mentions(facts.UsesEthernetAddress)},
		{`(?:works?|fine|ok|runs?)[^.]{0,30}(?:outside (?:of )?(?:the |a )?(?:docker|container|pod)|on (?:the )?(?:host|bare[ -]metal)|without (?:docker|a container))|(?:outside|on the host)[^.]{0,30}(?:works|fine)`, means(facts.WorksOutside)},
		{`hints?\b[^.]{0,80}(?:fail|not show|no provider|only (?:get|receive|return))|(?:fail|not show|no provider|not (?:listed|returned))[^.]{0,60}\bhints\b`, means(facts.HintsRefused)},
		{`security[ -]?groups?`, means(facts.GroupMentioned)},
		{`\bacs (?:is )?(?:enabled|on)\b`, mentions(facts.ACSReported)},
		{`\bacs (?:is |was )?(?:disabled|off)\b|disabled acs`, means(facts.ACSOff)},
		{`bar1[^.]{0,40}?\b(\d+ ?[mg])i?b`, func(r *reader, m match) {
			if !r.host.BAR1.Shown() {
				r.host.BAR1 = shown(r, size(m.groups[1], 1))
			}
		}},
		{`(?:regist\w+|pinn?\w*|larger than|more than|above|beyond)[^.]{0,30}?\b(\d+ ?[gt])i?b\b`, func(r *reader, m match) { r.asked(size(m.groups[1], 1)) }},
		{`(?:small(?:er)?|short) (?:sizes?|messages?|buffers?|transfers?|payloads?)[^.]{0,30}(?:work|fine|pass|ok)|(?:larger?|bigger|greater) (?:than|sizes?|messages?|buffers?)|(?:more than|above|over|beyond|exceeds?|exceeding|up to|fails (?:at|around|from)) (?:about |around |~)?\d+ ?[kmg]i?b?\b|size limit|(?:maximum|largest) [^.]{0,30}\d+ ?[mg]i?b\b|below (?:this|that)(?: size)?,? (?:it|everything) works`, means(facts.BreaksWhenLarge)},
		{`\b(?:hangs?|hanging|hung|stuck|stalls?|freezes?|frozen|deadlocks?|time[sd]? ?out|sits there|never (?:finishes|completes|returns))\b`, mentions(facts.Hangs)},
		{`\b(?:slow(?:er|ly)?|poor|tops out|no faster|lower than|half (?:of )?the|only (?:gets?|getting|reach\w*|achiev\w+|\d)|(?:low|bad) (?:performance|bandwidth|throughput)|below what|cpu (?:load|usage))`, mentions(facts.Slow)},
		{`(?:lost|gone|zero\w*|disappear\w*|not persist\w*|missing)[^.]{0,40}(?:reboot|power|restart)|(?:reboot|power (?:cut|loss|failure|cycle))[^.]{0,40}(?:lost|gone|zero|missing)`, means(facts.LostOnReboot)},
		{`(?:no|zero|little|not (?:see|show|observ)\w*(?: any)?)[^.]{0,30}(?:traffic|writes|bandwidth|media|activity)[^.]{0,40}(?:pmem|pmm|nvdimm|optane|persistent|dimm|device)|(?:pcm|ipmwatch|ipmctl)[^.]{0,60}(?:no |zero|nothing)`, means(facts.NoMediaTraffic)},
		{`error|fail|abort|couldn't|cannot|unable|fatal|crash|\bdies\b|(?:does|do|did|wo)n'?t work|not work|not supported`, mentions(facts.Failed)},
	}
}
