package live

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/file"
)

// describeFile tells of a file's mount and medium, and changes nothing.
func (s *snapshot) describeFile(name string) error {
	m, err := memory.MapFile(name, false)
	if err != nil {
		return err
	}
	defer m.Free()
	if name, err = filepath.EvalSymlinks(name); err == nil {
		name, err = filepath.Abs(name)
	}
	if err != nil {
		return err
	}
	s.command("findmnt -T FILE")
	mount := s.MountOf(name)
	// Other options may hold addresses and user names.
	options := slices.DeleteFunc(mount.Options, func(o string) bool { return !strings.HasPrefix(o, "dax") && !strings.HasPrefix(o, "data=") })
	if m.Storage.Medium == file.FSDAX {
		options = append(options, "dax")
	}
	if !strings.HasPrefix(mount.Source, "/dev/") {
		mount.Source = mount.Type
	}
	s.line("%s on %s type %s (%s)", mount.Source, mount.Point, mount.Type, strings.Join(append([]string{"rw"}, options...), ","))
	if info, err := os.Stat(name); err == nil {
		st := info.Sys().(*syscall.Stat_t)
		for _, transport := range s.Backing(cmp.Or(st.Rdev, st.Dev)).Transports {
			if transport != "" {
				s.line("/sys/class/nvme/nvmeN/transport:%s", transport)
			}
		}
	}
	s.line("")
	s.trial("the file is %s", name)
	s.trial("the file is persisted by %s", cmp.Or(m.Storage.Method, "none"))
	if f, err := os.OpenFile(name, os.O_RDONLY|unix.O_DIRECT, 0); errors.Is(err, unix.EINVAL) {
		s.trial("the file does not open with O_DIRECT")
	} else if err == nil {
		f.Close()
	}
	return nil
}
