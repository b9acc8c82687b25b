package live

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"regexp"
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
	e.state(facts.ShmSpace, sizeKiB, freeKiB)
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

	e.state(facts.FileName, name)
	e.addMount(e.machine.MountOf(name), mapped.Storage.Medium == file.FSDAX)
	var stat unix.Stat_t
	if unix.Stat(name, &stat) == nil {
		for _, transport := range e.machine.Backing(cmp.Or(stat.Rdev, stat.Dev)).Transports {
			if transport != "" {
				e.addFile("sys/class/nvme/nvmeN/transport", transport)
			}
		}
	}
	e.state(facts.FilePersistedBy, cmp.Or(mapped.Storage.Method, "none"))

	direct, err := os.OpenFile(name, os.O_RDONLY|unix.O_DIRECT, 0)
	if err == nil {
		direct.Close()
	} else if errors.Is(err, unix.EINVAL) {
		e.state(facts.FileRefusesDirect)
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
	e.state(facts.FileMount, m.Source, m.Point, m.Type, strings.Join(options, ","))
}

var errorPosition = regexp.MustCompile(`line \d+, column \d+`)

// readCuFile records the configuration of GPUDirect Storage, if the machine has any.
func (e *examiner) readCuFile() {
	config := cufile.ReadConfig()
	if config.Err != nil {
		// The rest of the error quotes the file's path and its text, which may hold names and addresses.
		e.state(facts.CuFileUnparsed, cmp.Or(errorPosition.FindString(config.Err.Error()), "it is too large, or a value has the wrong type"))
	}
	parsed := config.Exists && config.Err == nil
	e.addCuFileOption(facts.ForceCompatOn, "force_compat_mode", config.ForceCompat, parsed)
	e.addCuFileOption(facts.P2PDMAOn, "use_pci_p2pdma", config.P2PDMA, parsed)
	if e.machine.Text("proc/driver/nvidia-fs/version") != "" && !strings.Contains(e.machine.Text("proc/driver/nvidia-fs/modules"), "nvme") {
		e.state(facts.NVMeNotHooked)
	}
}

// addCuFileOption records an option. enabledBy is the file or the $VARIABLE that turns it on, if any.
// The option is known to be off only if the file was parsed.
func (e *examiner) addCuFileOption(on facts.Observation, option, enabledBy string, parsed bool) {
	if enabledBy == "" && !parsed {
		return
	}
	source := "cufile.json" // Its path may hold a user's name.
	if strings.HasPrefix(enabledBy, "$") {
		source = "the variable " + enabledBy[1:]
	}
	e.state("%s = %s, from %v", option, enabledBy != "", source)
	e.Note(facts.UsesCuFile)
	if enabledBy != "" {
		e.Note(on)
	}
}
