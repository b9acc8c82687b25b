package host

import (
	"path"
	"slices"
	"strings"
)

// cgroups returns the folders of this process's cgroups, of either version,
// that may hold a controller's limits: its own, and all those above it.
func (m Machine) cgroups(controller string) (dirs []string) {
	groups := map[string]string{} // by type of file system
	for line := range strings.Lines(m.Text("/proc/self/cgroup")) {
		switch f := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(f) < 3:
		case f[1] == "":
			groups["cgroup2"] = f[2]
		case slices.Contains(strings.Split(f[1], ","), controller):
			groups["cgroup"] = f[2]
		}
	}
	for _, mount := range m.mounts() {
		group, ok := groups[mount.Type]
		if !ok || mount.Type == "cgroup" && !slices.Contains(mount.Options, controller) {
			continue
		}
		// A container may be shown only its own part of the tree.
		for dir := path.Join("/", strings.TrimPrefix(group, mount.Root)); ; dir = path.Dir(dir) {
			dirs = append(dirs, path.Join(mount.Point, dir))
			if dir == "/" {
				break
			}
		}
	}
	return dirs
}
