package doctor

import (
	"strings"
	"testing"
)

// Other programs' and other versions' words for each cause, with the severity that they justify.
func TestOtherWordingsAndTheirNearMisses(t *testing.T) {
	const (
		down    = "CA 'mlx5_0'\nPort 1:\nState: Down\nPhysical state: Polling\nLink layer: InfiniBand\n"
		up      = "CA 'mlx5_1'\nPort 1:\nState: Active\nRate: 100\nLink layer: InfiniBand\n"
		gids    = "mlx5_0 1 0 fe80:0000:0000:0000:0000:0000:0000:0001 v1 eth2\nmlx5_0 1 3 0000:0000:0000:0000:0000:ffff:c000:0201 192.0.2.1 v2 eth2\n"
		retry   = "NCCL WARN NET/IB: Got completion from peer 192.0.2.2<4000> with status=IBV_WC_RETRY_EXC_ERR(12) opcode=IBV_WC_SEND(0) vendor_err=129\n"
		cudaReg = "UCX ERROR ibv_reg_mr(address=0x7f0000000000, length=65536, access=0xf) failed: Bad address\nUCX ERROR failed to register address 0x7f0000000000 (cuda) length 65536\n"
	)
	for text, want := range map[string]string{
		"NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory":                                             "warning memlock-limit",
		"NCCL WARN Call to ibv_create_qp failed with error Cannot allocate memory\nulimit -l is 8192 there":                       "fault memlock-limit",
		"ibv_create_cq failed: Cannot allocate memory\n$ ulimit -l\n64\nMax locked memory unlimited unlimited bytes":              "",
		"libibverbs: Warning: RLIMIT_MEMLOCK is 32768 bytes.":                                                                     "fault memlock-limit",
		"The OpenFabrics (openib) BTL failed to initialize while trying to\nallocate some locked memory.\n\nMemlock limit: 65536": "fault memlock-limit",
		"ibv_reg_mr(len=4096, access=0x1): ok\nthe default is fine":                                                               "",

		down:                              "fault port-down",
		down + up:                         "",
		down + up + "NCCL_IB_HCA=mlx5_0":  "fault port-down",
		down + up + "NCCL_IB_HCA=^mlx5_0": "",
		"link mlx5_0/1 state DOWN physical_state DISABLED netdev eth2":                                                   "fault port-down",
		"1/1: mlx4_0/1: subnet_prefix fe80:0:0:0 lid 0 sm_lid 0 lmc 0 state INIT physical_state LINK_UP":                 "fault no-subnet-manager",
		"$ cat /sys/class/infiniband/mlx5_0/ports/1/state\n2: INIT":                                                      "fault no-subnet-manager",
		"hca_id: mlx5_0 transport: InfiniBand (0) port: 1 state: PORT_DOWN (1) max_mtu: 4096 (5) link_layer: InfiniBand": "fault port-down",
		"Infiniband device 'mlx4_0' port 1 status:\nstate: 4: ACTIVE\nrate: 10 Gb/sec (1X QDR)\nlink_layer: InfiniBand":  "fault link-degraded",
		"Infiniband device 'mlx5_0' port 1 status:\nstate: 4: ACTIVE\nrate: 100 Gb/sec (2X HDR)\nlink_layer: InfiniBand": "",

		"mlx5_core 0000:3b:00.0: 63.008 Gb/s available PCIe bandwidth, limited by 8.0 GT/s PCIe x8 link at 0000:3a:00.0":              "warning pcie-link-degraded",
		"41:00.0 3D controller: NVIDIA A100\nLnkCap: Port #0, Speed 16GT/s, Width x16\nLnkSta: Speed 2.5GT/s (downgraded), Width x16": "",

		"No IB devices found": "",
		"No IB devices found\n$ lsmod | grep mlx\nmlx5_core 1200128 0":                                                                "fault rdma-module-missing",
		"No IB devices found\n$ lsmod | grep core\nmlx5_core 1200128 0":                                                               "",
		"No IB devices found\n$ lsmod | head -2\nModule Size Used by\nmlx5_core 12001 0":                                              "",
		"No IB devices found\n$ lsmod\nModule Size Used by\nmlx5_core 12001 0\n...":                                                   "",
		"On a g4dn.xlarge, fi_info -p efa says\nfi_getinfo: -61":                                                                      "warning no-rdma-device",
		"libibverbs: Warning: no userspace device-specific driver found for /sys/class/infiniband_verbs/uverbs0\nNo IB devices found": "fault verbs-provider-missing",
		"In my pod:\nUCX ERROR ibv_open_device(mlx5_0) failed: Operation not permitted":                                               "fault container-no-rdma-device",

		gids + retry + "NCCL_IB_GID_INDEX=5": "fault roce-gid-index",
		gids + retry + "NCCL_IB_GID_INDEX=3": "",
		gids + retry:                         "warning roce-gid-index",
		retry:                                "",
		"NCCL WARN Call to ibv_modify_qp failed with 110 Connection timed out, on dev mlx5_0:1, curr state INIT, next state RTR, local GID index 1, local GID fe80::1, remote GID fe80::2":                                   "fault roce-gid-index",
		"$ rping -c -a 192.0.2.9\ncma event RDMA_CM_EVENT_ADDR_ERROR, error -19\neth0: flags=4163<UP> mtu 1500\ninet 192.0.2.8 netmask 255.255.255.0\nib0: flags=4163<UP> mtu 2044\ninet 198.51.100.8 netmask 255.255.255.0": "fault rdma-cm-wrong-address",
		"rdma_bind_addr: No such device\nlink mlx5_0/1 state ACTIVE physical_state LINK_UP netdev net1\n$ ip a\n7: net1@if3: <BROADCAST,UP> mtu 1500\nlink/ether 02:00:00:00:00:01":                                          "fault rdma-netdev-no-ip",
		"rdma_bind_addr: No such device\nib0 Link encap:InfiniBand HWaddr 80:00\nUP BROADCAST MTU:2044":                                                                                                                      "fault rdma-netdev-no-ip",

		"FI_EFA_USE_DEVICE_RDMA=1 was set by user, but EFA device has no rdma-read capability.  Application will abort().": "fault efa-no-rdma-read",
		"On our c5n.18xlarge, ibv_reg_mr with remote read gives errno 95":                                                  "fault efa-no-rdma-read",
		"NET/OFI Request completed with error. Error: 15 (Unreachable remote - never received a response)":                 "warning efa-security-group",
		"NET/OFI Request completed with error. Error: 13 (Unresponsive remote (was previously responsive))":                "",
		"$ ibv_rc_pingpong -d efa_0\nCouldn't create QP":                                                                   "fault efa-no-rc-qp",
		"With EFA:\nos.fork()\nOSError: [Errno 12] Cannot allocate memory":                                                 "warning efa-fork-unsafe",

		"$ lsmod | grep -E 'efa|docker'\n$ ./run\nCouldn't create QP":                      "",
		"startup: the memlock limit is too low":                                            "warning memlock-limit",
		"register mr failed: Operation not supported, on /mnt/pmem1":                       "fault fsdax-needs-odp",
		"ibv_reg_mr on GPU memory is fine up to 200 MB":                                    "warning gpu-bar1-exhausted",
		"--use_cuda_dmabuf\nCouldn't allocate MR with error=93":                            "fault gpu-dmabuf-unsupported",
		"nvidia-fs.ko driver not loaded\nNVMe Driver not registered with nvidia-fs!!!":     "fault gds-nvme-not-registered",
		"fi_getinfo: -61\n5: ib0: <BROADCAST,MULTICAST> mtu 4092 state DOWN mode DEFAULT":  "fault rdma-netdev-no-ip",
		"One has active_mtu=2048,\nthe other active_mtu=1024.\nWe get: local length error": "warning roce-mtu-mismatch",
		"docker run --gpus all img\nNET/IB : No device found.\nOutside of it all works.":   "warning container-no-rdma-device",
		"docker run --gpus all img\nNET/IB : No device found.\nAvg bus bandwidth : 20.1":   "",

		cudaReg:                             "warning gpu-peermem-missing",
		cudaReg + "$ lsmod | grep peer\n$ ": "fault gpu-peermem-missing",
		cudaReg + "$ lsmod | grep peer\nnvidia_peermem 16384 0":                                                        "",
		"OFED stack does not support DMA-BUF":                                                                          "fault gpu-dmabuf-unsupported",
		"mlx5_core 0000:c1:00.0: AMD-Vi: Event logged [IO_PAGE_FAULT domain=0x002f address=0x24d08000 flags=0x0000]":   "fault iommu-blocks-p2p",
		"NCCL hangs.\n17:00.0 PCI bridge: PLX\nACSCap: SrcValid+ ReqRedir+\nACSCtl: SrcValid- TransBlk- ReqRedir-":     "",
		"ibv_reg_mr fails with EFAULT on what I get from mmap(NULL, n, PROT_READ, MAP_SHARED, fd, 0)":                  "fault file-mapping-not-pinnable",
		"NOTICE cufio-drv:830 nvidia_fs not loaded, operating on P2P mode.":                                            "",
		"ERROR cufio-drv:720 nvidia-fs.ko driver not loaded":                                                           "fault gds-nvidia-fs-missing",
		"ERROR cufio-fs:152 EXT4 journal options not found in mount table for device,can't verify data=ordered mode":   "fault gds-ext4-data-ordered",
		"{\n/* \"force_compat_mode\": true,\n\"force_compat_mode\": true */\n\"allow_compat_mode\": true }":            "",
		"[node1:4412] Read -1, expected 131072, errno = 1":                                                             "fault cma-ptrace-denied",
		"[node1:4412] Read -1, expected 131072, errno = 14":                                                            "",
		"NCCL WARN Error: failed to extend /dev/shm/nccl-Ab3xQ1 to 9637892 bytes, error: No space left on device (28)": "fault shm-too-small",
		"My data is gone after a reboot.\n$ daxctl list\n{ \"chardev\":\"dax1.0\",\n\"mode\":\"system-ram\" }":         "fault dax-system-ram",
		"RDMA writes to /dev/dax0.0 complete, but ipmwatch shows no traffic on the Optane DIMMs":                       "warning ddio-not-durable",
	} {
		leadsWith(t, text, want)
	}
}

func leadsWith(t *testing.T, text, want string) {
	t.Helper()
	if id, severity := leading(diagnose(t, text)); strings.TrimSuffix(severity+" "+id, " none") != want {
		t.Errorf("got %s %s, want %q, for:\n%s", severity, id, want, text)
	}
}

func TestAnErrnoIsNotPiecedTogetherFromOtherWords(t *testing.T) {
	for text, want := range map[string]string{
		"ibv_reg_mr fails whatever the permissions are":                          "",
		"ibv_reg_mr fails after a page fault":                                    "",
		"ibv_reg_mr fails since we moved to 6.9-rc1":                             "",
		"ibv_reg_mr failed for src=12":                                           "",
		"ibv_reg_mr fails on a read-only mapping, which has no write permission": "warning file-mapping-not-pinnable",
		"ibv_reg_mr failed for src=3, rc=12":                                     "warning memlock-limit",
		"ibv_reg_mr failed, retcode 12":                                          "warning memlock-limit",
		"ibv_reg_mr failed, ret -12":                                             "warning memlock-limit",
		"fi_mr_reg gives -FI_ENOMEM":                                             "warning memlock-limit",
	} {
		leadsWith(t, text, want)
	}
}

func TestIndirectEvidenceGivesAWarningAtMost(t *testing.T) {
	const (
		acs     = "ACSCtl: SrcValid+ TransBlk- ReqRedir+\n"
		limited = "pci 0000:5e:00.0: 31.504 Gb/s available PCIe bandwidth, limited by 8.0 GT/s PCIe x4 link at 0000:5d:00.0\n"
		broken  = "The job fails at once.\n"
		dark    = "mlx5_0 port 1 ==> ens4 (Down)\n"
		noPeer  = "$ lsmod | grep peer\n$ \n"
	)
	for text, want := range map[string]string{
		"We installed nvidia-peermem last week.\n" + noPeer:        "warning gpu-peermem-missing",
		"We use dma-buf in place of nvidia-peermem.\n" + noPeer:    "",
		"We installed nvidia-peermem.\n$ lsmod | grep nv_peer\n$ ": "",
		"$ lsmod | grep nvidia_peermem\n$ ":                        "",

		"step 40: unspecified launch failure\n" + acs: "warning pcie-acs-redirect",
		"Passing the card to a guest fails.\n" + acs:  "",

		"pci 0000:5e:00.0: [15b3:101b] type 00 class 0x020700\n" + limited: "warning pcie-link-degraded",
		"pci 0000:5e:00.0: [1077:7322] type 00 class 0x0c0600\n" + limited: "warning pcie-link-degraded",
		"pci 0000:5e:00.0: [144d:a808] type 00 class 0x010802\n" + limited: "",
		"pci 0000:5e:00.0: [15b3:1979] type 01 class 0x060400\n" + limited: "",
		"pci 0000:17:00.0: [15b3:101b] type 00 class 0x020700\n" + limited: "",

		broken + dark:                    "warning port-down",
		"Transfers don't work.\n" + dark: "warning port-down",
		dark:                             "",
		broken + dark + "mlx5_1 port 1 ==> ens5 (Up)":                                        "",
		broken + "mlx5_0 port 1 ==> ib0 (Down)":                                              "",
		broken + "0000:5e:00.0 mlx5_0 (MT4123 - NA) fw 20.1 port 1 (ACTIVE) ==> net2 (Down)": "",

		"mlx5_pci: cannot list devices, is ib_uverbs loaded?":                                                   "warning rdma-module-missing",
		"mlx5_common: No Verbs device matches PCI device 0000:5e:00.0\n$ lsmod | grep mlx\nmlx5_core 1200128 0": "fault rdma-module-missing",
		"adb: cannot list devices": "",
	} {
		leadsWith(t, text, want)
	}
}

func TestOnlyAWholeListOfRulesCanLackTheGroup(t *testing.T) {
	const (
		head    = "Over EFA the job hangs.\n{\n\"SecurityGroupRules\": [\n"
		in      = "{\n\"IsEgress\": false,\n"
		out     = "{\n\"IsEgress\": true,\n"
		group   = "\"IpProtocol\": \"-1\",\n\"ReferencedGroupInfo\": {\n\"GroupId\": \"sg-0123456789abcdef0\"\n},\n\"Tags\": []\n},\n"
		address = "\"CidrIpv4\": \"192.0.2.0/24\",\n\"Tags\": [\n]\n},\n"
		end     = "]\n}\n"
		unsure  = "warning efa-security-group"
	)
	for text, want := range map[string]string{
		head + in + group + out + address + end:                                "fault efa-security-group",
		head + out + group + in + address + end:                                "fault efa-security-group",
		head + in + group + out + address + out + group + end:                  "",
		head + in + group + out + address:                                      unsure,
		head + in + group + "...\n" + out + address + end:                      unsure,
		head + in + group + out + strings.Replace(group, "-1", "tcp", 1) + end: "fault efa-security-group",
		head + out + address + end:                                             unsure,
	} {
		leadsWith(t, text, want)
	}
}
