package host

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// A Mount is one line of mountinfo.
type Mount struct {
	Device, Root, Point, Type, Source string
	Options                           []string // of the file system, not of this mount
}

// unescape decodes a path in mountinfo. The names of systemd's units often hold a backslash.
var unescape = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`).Replace

func (m Machine) mounts() []Mount { return parseMounts(m.Text("/proc/self/mountinfo")) }

func parseMounts(mountinfo string) (all []Mount) {
	for line := range strings.Lines(mountinfo) {
		// A name may be empty, or hold blanks that the kernel does not escape, so split at single spaces only.
		before, after, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " - ")
		mount := strings.Split(before, " ")
		system := strings.Split(after, " ")
		if len(mount) < 5 || len(system) < 3 {
			continue
		}
		all = append(all, Mount{
			Device:  mount[2],
			Root:    unescape(mount[3]),
			Point:   unescape(mount[4]),
			Type:    system[0],
			Source:  unescape(system[1]),
			Options: strings.Split(system[2], ","),
		})
	}
	return all
}

// MountOn returns a mount of the file system with a device's number.
func (m Machine) MountOn(number uint64) Mount {
	for _, mount := range m.mounts() {
		if mount.Device == fmt.Sprintf("%d:%d", unix.Major(number), unix.Minor(number)) {
			return mount
		}
	}
	return Mount{}
}

// MountOf returns the mount that holds a path, which is absolute and has no links in it.
func (m Machine) MountOf(path string) (found Mount) {
	for _, mount := range m.mounts() {
		if strings.HasPrefix(path+"/", strings.TrimSuffix(mount.Point, "/")+"/") && len(mount.Point) >= len(found.Point) {
			found = mount
		}
	}
	return found
}
