package paste

import (
	"net/netip"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// The messages of each library, in the wordings of its versions. They are matched without their spaces.

// verbsMessages are those of libibverbs, perftest, UCX, NCCL and the MPIs.
func verbsMessages() []phrase {
	return []phrase{
		{`no ib devices? (?:were )?found|did not detect devices|no (?:rdma|infiniband|roce) devices? (?:was |were )?(?:found|available|detected)|unable to find the infiniband|net/ib : no device found|0 hcas found|ib device \S{1,24} (?:wasn't|not) found|no userspace device|no verbs device matches pci device`, means(facts.NoDevices)},
		{`(?:network )?devices? '\w+:\d'\S{0,80}? (?:is|are) not available|transports? '(?:rc|ud|dc|ib)\S{0,40}? (?:is|are) not available|no usable transports/devices`, means(facts.DeviceUnavailable)},
		{`using network socket|net/socket : using`, means(facts.FellBackToSockets)},
		{`rdma_cm\W{0,3} (?:is |was )?(?:not found|missing|does not exist)|no rdma_cm device`, means(facts.NoCMDevice)},
		{`couldn't read uverbs abi version|couldn't read abi version|cannot list devices, is ib_uverbs loaded`, means(facts.NoUverbsABI)},
		{`no userspace device-specific driver found|couldn't open config directory|does not support the kernel abi|couldn't read config file`, means(facts.NoVerbsDriver)},
		{`couldn't load driver '(?:\S{0,60}/)?(?:lib)?(\w+)`, func(r *reader, m match) {
			if have := r.Settings[facts.Unloadable]; len(have.Is) < 500 && !strings.Contains(have.Is, m.groups[1]+" ") {
				r.Settings[facts.Unloadable] = facts.Value[string]{Is: have.Is + m.groups[1] + " ", Quote: r.quote}
			}
		}},
		{`failed to open libibverbs|libibverbs\.so[.\d]*: cannot open shared`, means(facts.NoVerbsLibrary)},
		{`rlimit_memlock is (\d+) bytes`, func(r *reader, m match) { r.limit(m.groups[1], 1, true); r.note(facts.MemlockBlamed) }},
		{`please set max locked memory|allocate some locked memory|increase (?:your |the )?(?:rlimit_memlock|memlock)|(?:memlock|locked memory)(?: limit)? (?:is |may be |might be )?(?:too (?:small|low)|insufficient|exceeded)|insufficient (?:memlock|locked memory)`, means(facts.MemlockBlamed)},
		{`\(current: (\d+) kbytes\)`, func(r *reader, m match) { r.limit(m.groups[1], 1024, true) }},
		{`memlock limit: (\d+|unlimited)`, func(r *reader, m match) { r.limit(m.groups[1], 1, true) }},
		{`port number \d state is down|port \d is (?:down|not active)|port state is (?:not active|down)`, means(facts.PortIsDown)},
		{`port number \d state is init|port (?:is |stays |remains )?(?:stuck )?in \W?init\w{0,9}\W? state|(?:stuck|stays|remains) (?:in|at) \W?(?:port_init|initializing)`, means(facts.PortIsInit)},
		{`no active ports? (?:detected|found)|no active (?:ib |hca |rdma )?ports|couldn't get local lid`, means(facts.NoActivePort)},
		{`sminfo: iberror|no (?:sm|subnet manager) (?:is )?(?:running|found|present|detected)`, means(facts.NoSubnetManager)},
		{`peer ports operating at active (?:width|speed|extended speed) \d+ rather than`, means(facts.LinkCouldBeFaster)},
		{`incompatibility issue with gid types|invalid gid ?\[|gid index \d* (?:is )?(?:invalid|out of range)|invalid gid index|failed to (?:read|query) gid|(?:can't|couldn't|could not) (?:read|get|find) (?:s|local |a valid )?gid`, means(facts.BadGID, facts.OnRoCE)},
		{`completion.{0,90}?(?:error|status)=? ?(?:ibv_wc_\w+\()?(\d+)\D`, completion},
		{`failed status(?:-[a-z]*\()? ?(\d+)`, completion},
		{`retry (?:count(?:er)? )?exceeded|retry_exc_err|retry count between two mpi|vendor[ _]?err(?:or)?[=:]? (?:129|0x81)`, means(facts.RetryExceeded, facts.TransferError)},
		{`local protection|loc_prot_err|vendor[ _]?err(?:or)?[=:]? (?:81|0x51)`, means(facts.ProtectionError, facts.TransferError)},
		{`remote (?:access error|invalid request|operation error)|local length error|got async event|rem_(?:inv_req|access)_err|loc_len_err|completion with error|access violation|work request flushed`, means(facts.TransferError)},
		{`no openfabrics connection schemes|no valid ipoib interfaces|may not have a valid ip address|no ip address (?:is )?(?:assigned|configured)`, means(facts.NoInterfaceForCM)},
		{`gid (\d+) \(([[:xdigit:]]+)/`, func(r *reader, m match) { // NCCL prints the subnet's bytes backwards.
			use := facts.GIDUse{Index: int(number(m.groups[1]))}
			if m.groups[2] == "80fe" {
				use.Address = netip.MustParseAddr("fe80::")
			}
			r.useGID(use)
		}},
		{`local gid (?:index (\d+), local gid )?(fe80:|::,|::ffff)`, func(r *reader, m match) {
			use := facts.GIDUse{Index: -1}
			if m.groups[1] != "" {
				use.Index = int(number(m.groups[1]))
			}
			use.Address, _ = netip.ParseAddr(map[string]string{"fe80:": "fe80::", "::,": "::"}[m.groups[2]])
			r.useGID(use)
			r.note(facts.OnRoCE)
		}},
		{`dgid=(fe80)?\S{0,45}?sgid_index=(\d+)`, func(r *reader, m match) {
			use := facts.GIDUse{Index: int(number(m.groups[2]))}
			if m.groups[1] != "" {
				use.Address = netip.MustParseAddr("fe80::")
			}
			r.useGID(use)
			r.note(facts.OnRoCE)
		}},
		{`gid: 254:128:`, func(r *reader, _ match) { r.useGID(facts.GIDUse{Index: -1, Address: netip.MustParseAddr("fe80::")}) }},
		{`connection type : rc`, means(facts.UsesRC)},
		{`/roce|link type : ethernet`, means(facts.OnRoCE, facts.OnRDMA)},
		{`bw average\[|t_avg\[usec\]`, means(facts.OnRDMA)},
		{`avg bus bandwidth|init complete|bytes in [\d.]+ seconds|throughput: [\d.]+ gib/sec`, means(facts.Succeeded)},
		{`cma (?:support )?is not available|not available due to (?:restrictive ptrace|different user namespaces)`, means(facts.CMADenied)},
		{`check that /dev/shm|not enough (?:available )?space (?:in|for) /dev/shm|failed to extend /dev/shm|error while creating shared memory segment|insufficient shared memory|out of shared memory|not enough space for \S{0,200}\(the shared-memory backing`, means(facts.ShmExhausted)},
		{`bus error|sigbus|signal 7\D`, means(facts.BusError)},
	}
}

func completion(r *reader, m match) {
	r.note(facts.TransferError)
	if sign := map[string]facts.Sign{"4": facts.ProtectionError, "12": facts.RetryExceeded}[m.groups[1]]; sign != 0 {
		r.note(sign)
	}
}

// fabricMessages are those of libfabric, and of what runs on it.
func fabricMessages() []phrase {
	return []phrase{
		{`provider \S{1,30}? (?:returned -61|output empty list)`, means(facts.ProviderDeclined)},
		{`getinfo(.{0,100}?)(?:-61|no data available|enodata)|couldn't find any optimal provider|no eligible providers|unable to find a provider`, func(r *reader, m match) {
			if !strings.Contains(m.groups[1], "<info>") && !strings.Contains(m.groups[1], "<warn>") && !strings.Contains(m.groups[1], "<debug>") {
				r.note(facts.NoMatchingProvider)
			}
		}},
		{`unsupported (endpoint type|capabilities|protocol)|(needed mode) not set|invalid (memory registration mode|threading model|progress model|resource mgmt model)|(address format|caps|op_flags|msg_order|comp_order) not supported|unknown (domain|fabric) name|(\w+_(?:size|limit)) (?:is )?(?:too large|greater than supported|exceeds supported)`, func(r *reader, m match) {
			if strings.Contains(m.before, "libfabric") || strings.Contains(m.before, "<info>") {
				r.note(facts.HintMismatch)
				if !r.Settings[facts.Mismatch].Shown() {
					r.set(facts.Mismatch, strings.Join(m.groups[1:], ""))
				}
			}
		}},
		{`<info> (?:requested|given):`, means(facts.HintMismatch)},
		{`opened (?:fabric|domain)|selected provider is`, means(facts.Succeeded)},
		{`hints->|hints\.\w+=|fi_allocinfo`, means(facts.UsesHints)},
		{`read verb is not supported with this efa|no rdma-read capability|does not support rdma[ -]?read|no efa rdma read support|rdma[ -]?read (?:is )?not supported|unexpectedly has no rdma support|unsupported access flags\[\w+\], supported\[0x1\]`, means(facts.EFACannotRead)},
		{`write verb is not supported with this efa|does not support rdma[ -]?write|rdma[ -]?write (?:is )?not supported|no rdma-write capability|unsupported access flags\[\w+\], supported\[0x5\]`, means(facts.EFACannotWrite)},
		{`previously (?:responsive|established)`, means(facts.PeerStoppedResponding)},
		{`unresponsive (?:receiver|remote)|unreachable remote|never received a response|not reachable by the efa`, means(facts.PeerUnresponsive, facts.OnEFA)},
		{`libfabric efa provider is operating in|huge page is incompatible with rdma-core's fork|fork.{0,300}your job will now abort`, means(facts.ForkAborted, facts.OnEFA)},
	}
}

// gpuMessages are those of cuFile and of GPUDirect.
func gpuMessages() []phrase {
	return []phrase{
		{`couldn't enable gpudirect rdma|nv(?:idia)?[_-]peer[_-]?mem(?:ory)?\S{0,20}?(?:is not loaded|not loaded|not found|is missing|isn't loaded|not installed|: unknown symbol|: invalid argument|: disagrees)`, means(facts.NoPeerMemory)},
		{`nv(?:idia)?[_-]peer[_-]?mem(?:ory)? (?:module )?(?:is|was) (?:already )?loaded`, means(facts.PeerMemoryLoaded)},
		{`does not support dma-?buf|dma-?buf (?:is )?not supported on|dmabuf support requested but not found|doesn't support dma-?buf`, means(facts.NoDMABuf)},
		{`cumemalloc\(\) of a (\d+) bytes`, func(r *reader, m match) { r.asked(int64(number(m.groups[1]))) }},
		{`exceeds permitted bar size|inc-bar-usage failed|(?:-12 while calling|ret -12 invoking) nvidia_p2p_get_pages|out of bar1?|bar1? (?:space|memory) (?:is )?exhausted|failed to map.{0,30}bar1`, means(facts.BARExceeded)},
		{`buffer register failed|cufilebufregister\S{0,20}?(?:error|fail)|nvidia-fs map ioctl failed|failed to allocate pinned gpu memory|beyond maximum pinned size`, means(facts.BufferRefused, facts.UsesGPUMemory, facts.HasGPU)},
		// Programs often print CUDA's and HIP's error strings with no word of where they come from.
		{`illegal (?:memory access|instruction) was encountered|unspecified launch failure|device-side assert triggered|launch timed out and was terminated|peer access (?:is not supported between|has not been enabled)`, means(facts.HasGPU, facts.Failed)},
		{`found acs enabled`, means(facts.ACSReported, facts.HasGPU)},
		{`acs not enabled`, means(facts.ACSOff)},
		{`nvidia[-_]fs(?:\.ko)?'? (?:kernel )?(?:driver |module )?(?:is |was )?not (?:loaded|initialized|found|installed)(?:, operating on \w{0,13}(p2p))?|could not insert 'nvidia[-_]fs'|nvidia_fs: (?:unknown symbol|disagrees)|error reading nvidia-fs driver|cu_file_driver_not_initialized|(?:err|error|code|status)[=:]? ?5001\D|nvfs driver initialization error|/dev/nvidia-fs\S{0,40}no such file`, func(r *reader, m match) {
			r.note(map[bool]facts.Sign{true: facts.NoNvidiaFS, false: facts.P2PDMAInUse}[m.groups[1] == ""], facts.UsesCuFile)
		}},
		{`cufile (?:using|enabled with) p2pdma`, means(facts.P2PDMAInUse)},
		{`nvme (?:rdma )?driver not registered with nvidia-fs`, means(facts.NVMeUnregistered, facts.NvidiaFSLoaded)},
		{`journal options not found in mount table|journal mode for device not supported|mount option not found in mount table|can't verify data=ordered`, means(facts.JournalUnknown)},
		{`unsupported block device|error creating udev_device|udev property not found|compat-only file system|raid (?:level|member) not supported by cufile|fd opened with unsupported flags|unsupported file (?:open flags|type|system)|direct io not set|dev_no: 0:\d`, means(facts.VolumeUnknown)},
		{`volume attributes|cufilehandleregister\S{0,20}?(?:error|fail|gds not supported)|file register error|not supported on current file|cu_file_io_not_supported`, means(facts.HandleRefused, facts.UsesCuFile)},
		{`running in compatib|(?:using|in) (?:cufile posix read/write with )?compat(?:ible|ibility)? mode`, means(facts.CompatMode)},
		{`forcing cufile into compatible mode`, means(facts.CompatForced)},
		{`input/output error|errno ?[=:] ?5\D|cufile io error|io failed|[^a-z]eio[^a-z]`, means(facts.IOError)},
	}
}

// hostMessages are the kernel's, and those of Yonder's own trials.
func hostMessages() []phrase {
	const modules = `(mlx[45]_ib|ib_uverbs|ib_core|rdma_ucm|rdma_cm|efa|irdma|bnxt_re|hfi1|rdma_rxe)`
	refused := func(r *reader, m match) { r.note(facts.ModuleRefused); r.set(facts.Missing, m.groups[1]) }
	return []phrase{
		{modules + `: (?:unknown symbol|disagrees about version)`, refused},
		{`(?:could not insert '|fatal: module )` + modules, refused},
		{`(mlx[45]_core|ice|bnxt_en|hfi1|cxgb4|qede|pci)([[:xdigit:]:.]{12})(?:\w{0,16}:|:).{0,24}?available pcie bandwidth, limited`, func(r *reader, m match) {
			if f := r.enterFunction(m.groups[2]); m.groups[1] != "pci" || f.Kind == facts.Adapter {
				r.note(facts.PCIeLimited)
			}
			r.function = nil
		}},
		{`pcie link (?:width|speed) is \S{1,10}, device supports|pcie bw is different than device's capability|insufficient pcie bandwidth`, means(facts.PCIeLimited)},
		{`\[dma (?:read|write)\w*\] request device \[(?:0x)?([[:xdigit:]:.x]+)\]|(?:([[:xdigit:]]{2}:[[:xdigit:]]{2}\.\d): amd-vi: event logged \[)?io_page_fault(?: device=([[:xdigit:]:.]{7}))?|arm-smmu\S{0,40}(?:event|unhandled context fault)`, func(r *reader, m match) {
			address := strings.TrimPrefix(strings.ReplaceAll(strings.Join(m.groups[1:], ""), "0x", ""), "0000:")
			r.note(facts.IOMMUFault)
			r.set(facts.Faulting, address)
		}},
		{`iommu=(?:pt|off)|iommu\.passthrough=1|default domain type: passthrough|iommu: disabled`, means(facts.IOMMUPassesThrough)},
		{`(?:intel|amd)_iommu=on|default domain type: translated|dmar: iommu enabled|iommu is (?:on|enabled)`, means(facts.IOMMUTranslates)},
		{`^yonder doctor: the process is in a container`, means(facts.InContainer)},
		{`^trial: it (?:crashed|hung)`, means(facts.TrialBroke)},
		{`^trial: the file registers`, means(facts.FileRegisters)},
		{`^trial: the file registers on demand`, means(facts.FileRegistersOnDemand)},
		{`^trial: the file does not open with o_direct`, means(facts.NoDirectIO)},
		{`^trial: the file is persisted by ([a-z-]+)`, func(r *reader, m match) { r.set(facts.Persist, m.groups[1]) }},
	}
}
