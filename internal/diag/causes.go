package diag

import (
	"fmt"
	"strings"
)

// A Cause is what goes with a finding's id, wherever it is found: in a Path, in an error, or by the doctor.
type Cause struct {
	ID, Summary string
	// Fix may have words in capitals, such as DEVICE, for which the doctor puts in the host's names.
	Fix, Risk string
}

// New returns a finding of a known cause.
func New(id, format string, args ...any) Finding {
	return Finding{id, fmt.Sprintf(format, args...), CauseOf(id).Fix}
}

// Fill fills in a word of the fix. It is no method, since those of a Finding are public.
func Fill(f Finding, word, name string) Finding {
	f.Fix = strings.ReplaceAll(f.Fix, word, name)
	return f
}

// CauseOf returns the cause with an id. Its other fields are empty if there is none.
func CauseOf(id string) Cause {
	for _, c := range causes {
		if c.ID == id {
			return c
		}
	}
	return Cause{ID: id}
}

const none = "none"

var causes = []Cause{
	{"no-rdma-device", "There is no RDMA adapter",
		"use TCP, which needs none, or a host with an RDMA adapter; on EC2, launch a type that has EFA with an EFA interface", none},
	{"rdma-module-missing", "A kernel module that RDMA needs is not loaded",
		"`sudo modprobe -a MODULE` on the host; rdma-core does that at boot. If it is not found or refused, install the kernel's extra modules, or rebuild the vendor's for this kernel",
		"a vendor's modules and the kernel's own do not mix"},
	{"container-no-rdma-device", "The process may not open the host's RDMA device",
		"start the container with `--device /dev/infiniband`, or request the RDMA resource in the pod; outside a container, check the mode of /dev/infiniband/*",
		"the container can then use the fabric as the host does"},
	{"verbs-provider-missing", "libibverbs has no plug-in for the device",
		"`sudo apt-get install ibverbs-providers` (Debian) or `sudo dnf install libibverbs` (Red Hat), inside the image if there is one; with a vendor's kernel driver, its library of the same release",
		"the distribution's packages may replace a vendor's"},
	{"no-subnet-manager", "The link is up, but no subnet manager has configured it",
		"`sudo systemctl enable --now opensm` on one host (opafm for Omni-Path), or enable the switch's manager",
		"a second manager may take over from one that is only out of reach, so ask who runs the fabric"},
	{"port-down", "The port is down",
		"check the cable, the switch port and the port's type, and `sudo ip link set INTERFACE up`; or choose an active port. An InfiniBand virtual function needs GUIDs, and virtualisation in the subnet manager",
		"changing the port's type takes a reset of the adapter"},
	{"memlock-limit", "The process may not pin enough memory",
		"raise the limit where the process is started: `ulimit -l unlimited` after `* - memlock unlimited` in /etc/security/limits.conf; `LimitMEMLOCK=infinity` under systemd, " +
			"on slurmd (with `PropagateResourceLimitsExcept=MEMLOCK`) and on Kubernetes' runtime; `docker run --ulimit memlock=-1`",
		"one process can then pin all of the host's memory"},
	{"efa-no-rdma-read", "This EFA device has no RDMA read",
		"use an instance type that has it, such as p4d or most from Nitro v4 on; or let reads be emulated, as Yonder does, and `unset FI_EFA_USE_DEVICE_RDMA`", "emulation uses the owner's CPU"},
	{"efa-no-rdma-write", "This EFA device has no RDMA write",
		"use an instance type that has it, such as p5 or most from Nitro v4 on; or have the target read, or let writes be emulated, as Yonder does", "emulation uses the owner's CPU"},
	{"efa-no-rc-qp", "EFA has no reliable connections, shared receive queues or rdma_cm",
		"use libfabric's efa provider (`FI_PROVIDER=efa`, or Yonder's fabric transport), or SRD (`-c SRD` in perftest)", "SRD does not keep messages in order"},
	{"efa-fork-unsafe", "The process forks while the EFA provider holds registered memory",
		"`export FI_EFA_FORK_SAFE=1 FI_EFA_USE_HUGE_PAGE=0`, or spawn in place of forking; Linux 5.13 with rdma-core 35 needs neither", "registration is slower"},
	{"efa-mr-page-limit", "EFA cannot register that many small pages",
		"back the memory with huge pages, as Yonder's Alloc does (`madvise(MADV_HUGEPAGE)`, or MAP_HUGETLB), or register less at a time", "reserved huge pages are lost to other uses"},
	{"efa-security-group", "EFA traffic does not pass between the instances",
		"give the security group an inbound and an outbound rule for all traffic that names the group itself (`aws ec2 authorize-security-group-egress --group-id GROUP " +
			"--ip-permissions 'IpProtocol=-1,UserIdGroupPairs=[{GroupId=GROUP}]'`, and the same for ingress), and keep the instances in one zone",
		"every member of the group can then reach every port of the others"},
	{"fsdax-needs-odp", "A file on a DAX mount cannot be pinned",
		"on an adapter with on-demand paging, register with IBV_ACCESS_ON_DEMAND, as Yonder's verbs transport does; otherwise mount without dax, or use a devdax namespace",
		"changing a namespace's mode erases it, and without dax only msync persists"},
	{"file-mapping-not-pinnable", "A read-only mapping, or a shared one of a file on a disk, cannot be pinned for writing",
		"ask only for read access to a read-only mapping; for a file use on-demand paging, tmpfs or hugetlbfs, or copy through ordinary memory such as Yonder's Alloc", "tmpfs and hugetlbfs are not durable"},
	{"gpu-dmabuf-unsupported", "The kernel, the RDMA stack or the GPU driver cannot register dma-buf",
		"use Linux 5.12 or later, a recent rdma-core and NVIDIA's open module; or use peer memory: `sudo modprobe nvidia-peermem` and `export NCCL_DMABUF_ENABLE=0`", "a new kernel or driver takes a reboot"},
	{"gpu-bar1-exhausted", "More GPU memory is being registered than its BAR1 window holds",
		"register less at a time or stage through host memory; or enable resizable BAR and decoding above 4 GiB in the firmware", "a wrong firmware setting can keep the GPU from starting"},
	{"gpu-peermem-missing", "GPU memory is being registered with no peer-memory module loaded",
		"`sudo modprobe nvidia-peermem`; if that is refused, install the vendor's RDMA stack and then the GPU driver again. Or register through dma-buf", "installing the GPU driver stops the GPU's work"},
	{"iommu-blocks-p2p", "The IOMMU refuses DMA between devices",
		"add `iommu=pt` to the kernel's command line, and reboot", "devices can then reach all of memory"},
	{"pcie-acs-redirect", "PCIe bridges send peer-to-peer traffic up to the root complex",
		"on bare metal, turn ACS off in the firmware, or for each bridge between GPU and adapter: `sudo setpci -s BRIDGE ECAP_ACS+0x6.w=0000`",
		"devices are less isolated, and virtual machines need ACS on"},
	{"rdma-netdev-no-ip", "The RDMA port's network interface has no IP address",
		"`sudo ip address add ADDRESS/PREFIX dev INTERFACE && sudo ip link set INTERFACE up` at both ends, after `sudo modprobe ib_ipoib` on InfiniBand", "the address must be free, and is gone after a reboot"},
	{"rdma-cm-wrong-address", "The address that rdma_cm was given is not on an RDMA interface",
		"give the peer's IPoIB or RoCE address, which is in SUBNET", none},
	{"roce-mtu-mismatch", "The ends of a RoCE path disagree on the MTU",
		"set one MTU on both hosts and the switches between them (`sudo ip link set INTERFACE mtu 9000`), or use the smaller as the path's", "a hop with a smaller MTU drops all large packets, TCP's too"},
	{"roce-gid-index", "The GID that is in use is empty, link-local, or of the wrong RoCE version",
		"use the RoCE v2 entry of the interface's address: `export NCCL_IB_GID_INDEX=NUMBER UCX_IB_GID_INDEX=NUMBER`, or `-x NUMBER` in perftest. Yonder finds it by trial if none is named",
		"the index differs between hosts and between pods, so look it up on each"},
	{"fi-hints-no-match", "libfabric's provider works, but not with the program's hints",
		"change the hint that the log names; `yonder info --need` finds the smallest change", "a mode bit that a program offers is one that it must honour"},
	{"gds-compat-forced", "A setting makes cuFile copy through host memory",
		"set force_compat_mode to false in cufile.json, and `unset CUFILE_FORCE_COMPAT_MODE`", "a fault of the direct path will then show"},
	{"gds-p2pdma-nvmeof", "cuFile's P2PDMA mode is on for a file on NVMe over Fabrics",
		"set use_pci_p2pdma to false in cufile.json, and `sudo modprobe nvidia_fs`", "local NVMe then needs nvidia_fs too"},
	{"gds-nvidia-fs-missing", "The nvidia_fs module is not loaded",
		"install nvidia-fs and `sudo modprobe nvidia_fs`; from version 2.17.5 it needs NVIDIA's open GPU module", "changing the GPU module takes a reboot"},
	{"gds-nvme-not-registered", "The nvme driver has no hooks for nvidia_fs",
		"install the GDS build of the NVMe driver (mlnx-nvme), rebuild the initramfs and reboot; or use P2PDMA on Linux 6.2 or later", "a faulty NVMe driver can keep the host from booting"},
	{"gds-ext4-data-ordered", "cuFile takes ext4 only if its mount says data=ordered",
		"`sudo umount FOLDER && sudo mount -o data=ordered DISK FOLDER`, and the same option in /etc/fstab", "the file system is away meanwhile"},
	{"gds-unsupported-fs", "cuFile cannot do direct I/O on this file",
		"put the file on ext4 or XFS straight on NVMe, and open it with O_DIRECT; in a container, mount that volume and `-v /run/udev:/run/udev:ro`", none},
	{"cma-ptrace-denied", "Processes on one host may not read each other's memory",
		"turn single copy off: `export UCX_TLS=^cma OMPI_MCA_btl_vader_single_copy_mechanism=none FI_SHM_DISABLE_CMA=1`; or allow it with `--cap-add SYS_PTRACE` or `sudo sysctl kernel.yama.ptrace_scope=0`",
		"the first is slower for large messages; the second lets a user's processes read each other"},
	{"shm-too-small", "/dev/shm is too small, or full",
		"`docker run --shm-size=8g`, or an emptyDir with medium Memory on /dev/shm; on a host, remove stale segments or `sudo mount -o remount,size=8g /dev/shm`", "what it holds counts against the memory limit"},
	{"dax-system-ram", "Persistent memory is in use as ordinary, volatile memory",
		"`sudo daxctl reconfigure-device --mode=devdax --force DEVICE`", "its memory is taken from running programs, and may need a reboot to come free"},
	{"ddio-not-durable", "RDMA writes stop in the CPU's cache, and do not reach the persistent memory",
		"have the target flush what was written, as Yonder's Persist does. If the adapter is hardware with DDIO turned off, or the platform has eADR, a read after the write will do: give the region the option NICDurable",
		"without DDIO other traffic is slower, and a false declaration loses data"},
	{"pcie-link-degraded", "The adapter's PCIe link is narrower or slower than it can be",
		"move the card to a slot with enough lanes, or change the lanes' split in the firmware", "the host must be off"},
	{"link-degraded", "The link has come up narrower or slower than it can be",
		"reseat or replace the cable with one rated for the speed, and check the switch port's settings", "the link is down meanwhile"},
	{"soft-rdma-no-offload", "The device is software, so the CPU handles every packet",
		"keep it for tests; for speed use an RDMA adapter, EFA or plain TCP. Yonder takes it if both ends allow only verbs, or name the device and one sets RequireNative", none},
	{"volatile-medium", "The file is in ordinary memory, and cannot be persisted",
		"put it on a disk or on persistent memory, if it is to be persisted", none},
	{"trial-broke", "A trial crashed or hung in the RDMA libraries",
		"look in `dmesg` for the driver's reason, and install libraries of the kernel driver's release", none},
}
