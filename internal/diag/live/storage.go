package live

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/file"
	"github.com/yonder-rdma/yonder/internal/sys/cufile"
)

func (e *examiner) readShm(dir string) {
	var shm unix.Statfs_t
	if unix.Statfs(dir, &shm) != nil || shm.Blocks == 0 {
		return
	}
	sizeKiB := shm.Blocks * uint64(shm.Bsize) >> 10
	// The free space changes from moment to moment, so it is rounded to sixteenths of the size.
	freeKiB := (shm.Bavail*16 + shm.Blocks/2) / shm.Blocks * sizeKiB / 16
	e.quote("/dev/shm: %d KiB, of which about %d KiB are free", sizeKiB, freeKiB)
	e.Host.Shm = facts.Space{Size: int64(sizeKiB) << 10, Free: int64(freeKiB) << 10, Quote: e.Quote}
}

// readSubjectFile records the mount and the medium of the file that the user named. It does not change the file.
func (e *examiner) readSubjectFile(name string) error {
	mapped, err := memory.MapFile(name, false)
	if err != nil {
		return err
	}
	defer mapped.Free()
	name, err = filepath.EvalSymlinks(name)
	if err != nil {
		return err
	}
	name, err = filepath.Abs(name)
	if err != nil {
		return err
	}

	e.quoteApart("trial: the file is %s", name)
	e.Set(facts.File, name)
	e.addMount(e.machine.MountOf(name), mapped.Storage.Medium == file.FSDAX)
	var stat unix.Stat_t
	if unix.Stat(name, &stat) == nil {
		for _, transport := range e.machine.Backing(cmp.Or(stat.Rdev, stat.Dev)).Transports {
			if transport != "" {
				e.addFile("sys/class/nvme/nvmeN/transport", transport)
			}
		}
	}
	method := cmp.Or(mapped.Storage.Method, "none")
	e.quoteApart("trial: the file is persisted by %s", method)
	e.Set(facts.Persist, method)

	direct, err := os.OpenFile(name, os.O_RDONLY|unix.O_DIRECT, 0)
	if err == nil {
		direct.Close()
	} else if errors.Is(err, unix.EINVAL) {
		e.quoteApart("trial: the file does not open with O_DIRECT")
		e.Note(facts.NoDirectIO)
	}
	return nil
}

// addMount records a mount. It leaves out a remote source and most options, which may hold addresses and user names.
func (e *examiner) addMount(m host.Mount, dax bool) {
	if m.Point == "" {
		return
	}
	if !strings.HasPrefix(m.Source, "/dev/") {
		m.Source = m.Type
	}
	options := []string{"rw"}
	for _, option := range m.Options {
		if strings.HasPrefix(option, "dax") || strings.HasPrefix(option, "data=") {
			options = append(options, option)
		}
	}
	if dax {
		options = append(options, "dax")
	}
	e.quote("/proc/self/mountinfo: %s on %s type %s (%s)", m.Source, m.Point, m.Type, strings.Join(options, ","))
	e.AddMount(facts.Mount{Source: m.Source, Point: m.Point, Type: m.Type, Options: options, Quote: e.Quote})
}

// readCuFile records the configuration of GPUDirect Storage, if the machine has any.
func (e *examiner) readCuFile() {
	config := cufile.ReadConfig()
	if config.Exists || config.ForceCompat != "" || config.P2PDMA != "" {
		e.addCuFileOption(facts.ForceCompat, "force_compat_mode", config.ForceCompat)
		e.addCuFileOption(facts.P2PDMA, "use_pci_p2pdma", config.P2PDMA)
	}
	if config.Err != nil {
		e.quoteApart("cufile.json cannot be parsed, so its options count as false")
	}
	if e.machine.Text("proc/driver/nvidia-fs/version") != "" && !strings.Contains(e.machine.Text("proc/driver/nvidia-fs/modules"), "nvme") {
		e.quoteApart("/proc/driver/nvidia-fs/modules: nvme is not listed")
		e.Note(facts.NoNVFSHooks)
	}
}

// addCuFileOption records an option. enabledBy is the file or the $VARIABLE that turns it on, or "" if it is off.
func (e *examiner) addCuFileOption(setting facts.Setting, option, enabledBy string) {
	value := strconv.FormatBool(enabledBy != "")
	source := "cufile.json" // Its path may hold a user's name.
	if strings.HasPrefix(enabledBy, "$") {
		source = "the variable " + enabledBy[1:]
	}
	e.quoteApart("%s = %s, from %s", option, value, source)
	e.Set(setting, value)
	e.Note(facts.UsesCuFile)
}
