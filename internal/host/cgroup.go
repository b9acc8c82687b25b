package host

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// cgroups returns the folders of this process's cgroups, of either version,
// that may hold a controller's limits: its own, and all those above it.
func (m Machine) cgroups(controller string) (dirs []string, err error) {
	membership, err := m.read("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mountinfo, err := m.read("/proc/self/mountinfo")
	if err != nil {
		return nil, err
	}
	if membership == "" || mountinfo == "" {
		return m.searchCgroups(controller)
	}
	groups := map[string]string{} // by type of file system
	for line := range strings.Lines(membership) {
		f := strings.SplitN(strings.TrimSpace(line), ":", 3)
		switch {
		case len(f) < 3:
		case f[1] == "":
			groups["cgroup2"] = f[2]
		case slices.Contains(strings.Split(f[1], ","), controller):
			groups["cgroup"] = f[2]
		}
	}
	for _, mount := range parseMounts(mountinfo) {
		group, ok := groups[mount.Type]
		if !ok || mount.Type == "cgroup" && !slices.Contains(mount.Options, controller) {
			continue
		}
		// A container may be shown only its own part of the tree.
		dirs = append(dirs, ancestry(mount.Point, strings.TrimPrefix(group, mount.Root))...)
	}
	return dirs, nil
}

// ancestry returns the folder of a group in the tree at root, and all those above it.
func ancestry(root, group string) (dirs []string) {
	for dir := path.Join("/", group); ; dir = path.Dir(dir) {
		dirs = append(dirs, path.Join(root, dir))
		if dir == "/" {
			return dirs
		}
	}
}

// maxSearched limits the cgroups in which searchCgroups looks.
const maxSearched = 4096

// searchCgroups is cgroups for a process that cannot read /proc. It looks for the
// process in the tree at the usual place, and takes the tree's top if it is not found.
func (m Machine) searchCgroups(controller string) ([]string, error) {
	root := "sys/fs/cgroup"
	if _, err := fs.Stat(m.FS, path.Join(root, controller, "cgroup.procs")); err == nil { // version 1
		root = path.Join(root, controller)
	}
	pid := strconv.Itoa(os.Getpid())
	group := "/"
	searched := 0
	err := fs.WalkDir(m.FS, root, func(dir string, entry fs.DirEntry, err error) error {
		if isAbsent(err) || err == nil && !entry.IsDir() {
			return nil
		}
		if err != nil {
			return err
		}
		members, err := m.read(dir + "/cgroup.procs")
		if slices.Contains(strings.Fields(members), pid) {
			group = strings.TrimPrefix(dir, root)
			return fs.SkipAll
		}
		searched++
		if searched == maxSearched {
			return fs.SkipAll
		}
		return err
	})
	return ancestry("/"+root, group), err
}
