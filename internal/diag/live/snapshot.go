// Package live examines this machine. It writes what it finds as the usual tools would print
// it, so that one reader fills in the facts, and a report reads back to the same findings.
package live

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/sanitize"
	"github.com/yonder-rdma/yonder/internal/sys/cufile"
)

// A Subject is what to examine besides the host. Both parts are optional.
type Subject struct {
	Path string
	PID  int
}

// A snapshot is being written.
type snapshot struct {
	strings.Builder
	host.Machine
	process string // its folder in /proc
	mask
}

// Snapshot describes the machine. The trial is a command that calls Try.
func Snapshot(ctx context.Context, about Subject, trial []string) (string, error) {
	return take(ctx, host.This, about, trial)
}

func take(ctx context.Context, m host.Machine, about Subject, trial []string) (string, error) {
	s := &snapshot{Machine: m, process: "proc/self"}
	if about.PID != 0 {
		s.process = fmt.Sprint("proc/", about.PID)
		if _, err := fs.ReadFile(s.FS, s.process+"/limits"); err != nil {
			return "", fmt.Errorf("there is no process %d that this one may look at", about.PID)
		}
	}
	s.describeHost()
	s.describeInterfaces()
	if about.Path != "" {
		if err := s.describeFile(about.Path); err != nil {
			return "", fmt.Errorf("--path %q: %w", about.Path, err)
		}
	}
	s.describeCuFile()
	if s.WhyNoRDMA() == nil {
		s.runTrial(ctx, trial, about.PID == 0)
	}
	s.line("")
	s.line("yonder doctor: the end of the snapshot")
	return s.String(), ctx.Err()
}

func (s *snapshot) command(line string) { s.WriteString("\n$ " + line + "\n") }

// line keeps whatever is in a name from making a second line.
func (s *snapshot) line(format string, args ...any) {
	s.WriteString(sanitize.Text(strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " ")) + "\n")
}

func (s *snapshot) glob(pattern string) []string {
	names, _ := fs.Glob(s.FS, pattern)
	return names
}

// grep prints the lines of small files, each after its name.
func (s *snapshot) grep(keep func(line string) bool, patterns ...string) {
	for _, pattern := range patterns {
		for _, name := range s.glob(pattern) {
			for line := range strings.Lines(s.Text(name)) {
				if keep == nil || keep(line) {
					s.line("/%s:%s", name, line)
				}
			}
		}
	}
}

func (s *snapshot) ls(shown, dir string, keep func(string) bool) {
	s.command("ls /" + shown)
	entries, _ := fs.ReadDir(s.FS, dir)
	for _, e := range entries {
		if keep(e.Name()) {
			s.line("%s", e.Name())
		}
	}
}

func (s *snapshot) describeHost() {
	s.line("yonder doctor: a snapshot of one host, with its addresses masked")
	s.command("uname -r")
	s.line("%s", s.Text("proc/sys/kernel/osrelease"))
	if strings.HasPrefix(s.Text("sys/class/dmi/id/sys_vendor"), "Amazon") {
		s.command("cat /sys/class/dmi/id/product_name")
		s.line("%s", s.Text("sys/class/dmi/id/product_name"))
	}
	// Another user's root is closed to this process, and then its own has to do.
	root := s.process + "/root/"
	if _, err := fs.ReadDir(s.FS, root+"dev"); err != nil {
		root = ""
	}
	if len(s.glob(root+".dockerenv"))+len(s.glob(root+"run/.containerenv"))+len(s.glob(root+"run/secrets/kubernetes.io")) > 0 {
		s.line("")
		s.line("yonder doctor: the process is in a container")
	}
	s.command("grep locked /" + s.process + "/limits # as it holds, with the process's capabilities")
	if limit, _, limited := s.MemlockOf(s.process); limited {
		s.line("Max locked memory %d %[1]d bytes", limit)
	} else {
		s.line("Max locked memory unlimited unlimited bytes")
	}
	s.describeShm("/" + root + "dev/shm")
	s.describePCI()
	s.describeModules()

	all := func(string) bool { return true }
	s.ls("sys/class/infiniband", "sys/class/infiniband", all)
	s.ls("sys/class/infiniband_verbs", "sys/class/infiniband_verbs", all)
	s.ls("sys/class/misc", "sys/class/misc", func(name string) bool { return name == "rdma_cm" })
	s.ls("dev/infiniband", root+"dev/infiniband", all)
	s.command("grep -r . /sys /proc/sys # what matters here")
	for _, d := range s.glob("sys/class/infiniband/*") {
		s.describeDevice(d)
	}
	s.grep(nil, "proc/sys/kernel/yama/ptrace_scope", "sys/bus/nd/devices/region*/persistence_domain")
	for _, d := range s.glob("sys/bus/nd/devices/region*/dax*/dax*.*") {
		s.grep(func(line string) bool { return strings.HasPrefix(line, "DRIVER=") }, d+"/uevent")
	}
}

func (s *snapshot) describeDevice(dir string) {
	s.grep(nil, dir+"/hca_type", dir+"/parent", dir+"/device/vendor", dir+"/device/*_link_speed", dir+"/device/*_link_width", dir+"/device/iommu_group/type")
	for _, port := range s.glob(dir + "/ports/*") {
		s.grep(nil, port+"/state", port+"/phys_state", port+"/link_layer", port+"/rate")
		if s.Adapter(path.Base(dir)).Driver == "efa" {
			s.grep(nil, port+"/hw_counters/[tr]x_pkts")
		}
		// An entry has attributes only if it is in use, and on RoCE.
		for _, entry := range s.glob(port + "/gid_attrs/ndevs/*") {
			if index := path.Base(entry); s.Text(entry) != "" {
				s.line("/%s/gids/%s:%s", port, index, s.gid(s.Text(port+"/gids/"+index)))
				s.grep(nil, port+"/gid_attrs/types/"+index, entry)
			}
		}
	}
	s.grep(nil, dir+"/device/net/*/dev_port")
}

func (s *snapshot) describeModules() {
	var loaded []string
	for _, dir := range s.glob("sys/module/*") { // It has most of those that are built in, too.
		name := path.Base(dir)
		if slices.ContainsFunc([]string{"ib_", "rdma", "mlx", "efa", "hfi1", "irdma", "bnxt_re", "siw", "nv"}, func(p string) bool { return strings.HasPrefix(name, p) }) {
			loaded = append(loaded, name)
		}
	}
	if s.glob("sys/module/*") != nil {
		s.command("lsmod | grep -E '^(ib_|rdma|mlx|efa|hfi1|irdma|bnxt_re|siw|nv)' # without their sizes")
		for _, name := range loaded {
			s.line("%s 0000 0", name)
		}
	}
}

func (s *snapshot) describeCuFile() {
	if c := cufile.ReadConfig(); c != (cufile.Config{}) {
		s.command("grep -E 'force_compat_mode|use_pci_p2pdma' cufile.json # with the environment")
		s.line(`"force_compat_mode": %v`, c.ForceCompat != "")
		s.line(`"use_pci_p2pdma": %v`, c.P2PDMA != "")
	}
	if s.Text("proc/driver/nvidia-fs/version") != "" {
		s.command("grep -c nvme /proc/driver/nvidia-fs/modules")
		s.line("%d", strings.Count(s.Text("proc/driver/nvidia-fs/modules"), "nvme"))
	}
}
