package live

import (
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/yonder-rdma/yonder/internal/diag/doctor"
	"github.com/yonder-rdma/yonder/internal/diag/paste"
	"github.com/yonder-rdma/yonder/internal/host"
)

const (
	device = "sys/class/infiniband/mlx5_0/"
	port   = device + "ports/1/"
	card   = "sys/bus/pci/devices/0000:3b:00.0/"
	bridge = "sys/bus/pci/devices/0000:19:08.0/"
	gpu    = "sys/bus/pci/devices/0000:1a:00.0/"
	gone   = "\x00"
)

// healthy is a host with a RoCE adapter that has a spare port.
var healthy = []string{
	"proc/self/limits", "Max locked memory unlimited unlimited bytes", "proc/4242/limits", "Max locked memory 65536 65536 bytes",
	"proc/sys/kernel/yama/ptrace_scope", "1", "sys/module/mlx5_core/x", "", "sys/module/mlx5_ib/x", "", "sys/module/ib_uverbs/x", "",
	card + "class", "0x020000", card + "vendor", "0x15b3",
	"sys/class/infiniband_verbs/uverbs0/dev", "", "sys/class/misc/rdma_cm/dev", "", "dev/infiniband/uverbs0", "", "dev/infiniband/rdma_cm", "",
	device + "device/vendor", "0x15b3", device + "device/max_link_speed", "16.0 GT/s PCIe", device + "device/max_link_width", "16",
	device + "device/current_link_speed", "16.0 GT/s PCIe", device + "device/current_link_width", "16",
	port + "state", "4: ACTIVE", port + "phys_state", "5: LinkUp", port + "link_layer", "Ethernet", port + "rate", "100 Gb/sec (4X EDR)",
	port + "gids/0", "fe80:0000:0000:0000:0a1b:2cff:fe3d:4e5f", port + "gid_attrs/types/0", "IB/RoCE v1", port + "gid_attrs/ndevs/0", "fabric0",
	port + "gids/3", "0000:0000:0000:0000:0000:ffff:0a2c:0709", port + "gid_attrs/types/3", "RoCE v2", port + "gid_attrs/ndevs/3", "fabric0",
	device + "ports/2/state", "1: DOWN", device + "ports/2/rate", "10 Gb/sec (4X SDR)",
}

// machine is healthy with some files changed. One that is gone takes with it all that begin the same.
func machine(changes ...string) host.Machine {
	tree, all := fstest.MapFS{}, append(healthy[:len(healthy):len(healthy)], changes...)
	for i := 0; i < len(all); i += 2 {
		tree[all[i]] = &fstest.MapFile{Data: []byte(all[i+1])}
		for name := range tree {
			if all[i+1] == gone && strings.HasPrefix(name, all[i]) {
				delete(tree, name)
			}
		}
	}
	return host.Machine{FS: fs.FS(tree)}
}

func says(text string) []string {
	return []string{"sh", "-c", `printf '%s\n' "$0" "$1"`, text, finished}
}

func examine(t *testing.T, m host.Machine, pid int, trial []string) (report, found string) {
	t.Helper()
	t.Setenv("CUFILE_ENV_PATH_JSON", "/dev/null")
	report, err := take(t.Context(), m, Subject{PID: pid}, trial)
	known := paste.New()
	if err != nil || paste.Read(known, strings.NewReader(report)) != nil {
		t.Fatal(err)
	}
	for _, f := range doctor.Diagnose(known) {
		if f.ID != "shm-too-small" { // That is the real one.
			found += f.Severity + " " + f.ID + ";"
		}
	}
	return report, strings.TrimSuffix(found, ";")
}

// redirecting is the configuration space of a switch's downstream port with ACS on.
func redirecting() string {
	config := make([]byte, 4096)
	config[0x34], config[0x40], config[0x42] = 0x40, 0x10, 0x62
	copy(config[0x100:], "\x01\x00\x01\x20")
	copy(config[0x200:], "\x0d\x00\x01\x00\x5f\x00\x1d\x00")
	return string(config)
}

func TestEachFaultOfAMachineIsItsOnlyFinding(t *testing.T) {
	const dax = "sys/bus/nd/devices/region0/"
	for _, c := range []struct {
		want    string
		changes []string
	}{
		{"", nil},
		{"", []string{".dockerenv", "", gpu + "class", "0x030200", gpu + "vendor", "0x10de"}},
		{"note no-rdma-device", []string{"sys/class", gone, "sys/bus", gone, "dev", gone, "sys/module/", gone}},
		{"fault rdma-module-missing", []string{"sys/class", gone, "dev", gone, "sys/module/mlx5_ib", gone}},
		{"fault rdma-module-missing", []string{"sys/class/misc", gone}},
		{"fault container-no-rdma-device", []string{"dev", gone, ".dockerenv", ""}},
		{"fault port-down", []string{port + "state", "1: DOWN"}},
		{"fault no-subnet-manager", []string{port + "state", "2: INIT", port + "link_layer", "InfiniBand"}},
		{"fault rdma-netdev-no-ip", []string{port + "gid_attrs/ndevs/3", gone}},
		{"fault pcie-link-degraded", []string{device + "device/current_link_width", "4"}},
		{"note pcie-link-degraded", []string{device + "device/current_link_width", "8"}},
		{"fault memlock-limit", []string{"proc/self/limits", "Max locked memory 8388608 8388608 bytes"}},
		{"", []string{"proc/self/limits", "Max locked memory 65536 65536 bytes", "proc/self/status", "CapEff: 0000000000004000"}},
		{"warning pcie-acs-redirect", []string{gpu + "class", "0x030200", gpu + "vendor", "0x10de", bridge + "class", "0x060400", bridge + "config", redirecting()}},
		{"warning dax-system-ram", []string{dax + "dax0.1/dax0.0/uevent", "MAJOR=252\nDRIVER=kmem"}},
		{"note ddio-not-durable", []string{dax + "persistence_domain", "memory_controller"}},
		{"note efa-no-rdma-read", []string{device + "device/vendor", "0x1d0f", "sys/class/dmi/id/sys_vendor", "Amazon EC2", "sys/class/dmi/id/product_name", "c5n.18xlarge"}},
	} {
		trial := "hca_id: mlx5_0"
		if report, got := examine(t, machine(c.changes...), 0, says(trial)); got != c.want {
			t.Errorf("got %q, want %q, from:\n%s", got, c.want, report)
		}
	}
}

func TestAnotherProcessIsJudgedByItsOwnLimit(t *testing.T) {
	if _, got := examine(t, machine(), 4242, says("hca_id: mlx5_0")); got != "fault memlock-limit" {
		t.Errorf("got %q", got)
	}
	if _, err := take(t.Context(), machine(), Subject{PID: 4243}, nil); err == nil {
		t.Error("it found a process that is not there")
	}
}

func TestAReportHasNoAddressOfTheHost(t *testing.T) {
	report, _ := examine(t, machine(), 0, says("hca_id: mlx5_0"))
	for _, secret := range []string{"4e5f", "a2c:", "10.44.7.9"} {
		if strings.Contains(report, secret) || !strings.Contains(report, "gids/3:::ffff:198.18.") {
			t.Fatalf("it has %q, or no masked address:\n%s", secret, report)
		}
	}
}

func TestATrialIsNotGivenTheKey(t *testing.T) {
	t.Setenv("YONDER_KEY", "5d1e0c7a92b84f36a0d3")
	report, _ := examine(t, machine(), 0, []string{"sh", "-c", `echo "step: ${YONDER_KEY:-no key}"`})
	if !strings.Contains(report, "crashed in no key") {
		t.Errorf("the report is:\n%s", report)
	}
}

func TestATrialThatCrashesOrHangsIsAFinding(t *testing.T) {
	defer func(usual time.Duration) { patience = usual }(patience)
	patience = 500 * time.Millisecond
	for want, end := range map[string]string{"crashed in the call": "kill -SEGV $$", "hung in the call": "exec sleep 60"} {
		if report, got := examine(t, machine(), 0, []string{"sh", "-c", "ulimit -c 0; echo step: the call; " + end}); got != "fault trial-broke" || !strings.Contains(report, want) {
			t.Errorf("got %q, from:\n%s", got, report)
		}
	}
}
