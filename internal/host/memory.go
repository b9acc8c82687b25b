package host

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// A memoryLimit is something that gets a process killed when it runs out: the host's memory, or a cgroup's limit.
type memoryLimit struct {
	name string
	file string // a file that all processes under the limit can open
	size int64
	// free returns how many more bytes those processes can have now.
	free func() (int64, error)
}

// memoryLimits returns every limit on the process that it can see.
func (m Machine) memoryLimits() ([]memoryLimit, error) {
	host, err := m.hostLimit()
	if err != nil {
		return nil, err
	}
	dirs, err := m.cgroups("memory")
	if err != nil {
		return nil, err
	}
	limits := []memoryLimit{host}
	var v1Dirs []string // from the process's own cgroup up
	for _, dir := range dirs {
		for _, version := range []memoryFiles{memoryV2, memoryV1} {
			file := dir + "/" + version.limit
			text, err := m.read(file)
			if err != nil {
				return nil, err
			}
			if text != "" && version == memoryV1 {
				v1Dirs = append(v1Dirs, dir)
			}
			if size, err := strconv.ParseInt(text, 10, 64); err == nil && isLimit(size) {
				limits = append(limits, m.cgroupLimit(dir, version, size, "in"))
			}
		}
	}
	if v1Dirs == nil {
		return limits, nil
	}
	// A container cannot see the cgroups above its own. Version 1 tells it their lowest limit, though not their use.
	stat, err := m.read(v1Dirs[0] + "/memory.stat")
	size, ok := field(stat, "hierarchical_memory_limit")
	if ok && isLimit(size) && !slices.ContainsFunc(limits, func(l memoryLimit) bool { return l.size <= size }) {
		limits = append(limits, m.cgroupLimit(v1Dirs[len(v1Dirs)-1], memoryV1, size, "above"))
	}
	return limits, err
}

// memoryFiles are the names that a version of cgroups has for its limit, its use, and the totals in memory.stat.
type memoryFiles struct{ limit, usage, prefix string }

var (
	memoryV1 = memoryFiles{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}
	memoryV2 = memoryFiles{"memory.max", "memory.current", ""}
)

// isLimit reports false for the huge number with which version 1 says that there is none.
func isLimit(size int64) bool { return size >= 0 && size <= math.MaxInt64/2 }

// cgroupLimit returns a limit of size bytes on what the cgroup in dir uses.
func (m Machine) cgroupLimit(dir string, version memoryFiles, size int64, where string) memoryLimit {
	file := dir + "/" + version.limit
	free := func() (int64, error) {
		usage, err := m.read(dir + "/" + version.usage)
		if err != nil {
			return 0, err
		}
		stat, err := m.read(dir + "/memory.stat")
		if err != nil {
			return 0, err
		}
		// The kernel drops cached files before it kills.
		used, _ := strconv.ParseInt(usage, 10, 64)
		active, _ := field(stat, version.prefix+"active_file")
		inactive, _ := field(stat, version.prefix+"inactive_file")
		return max(size-max(used-active-inactive, 0), 0), nil
	}
	return memoryLimit{fmt.Sprintf("the cgroup's limit of %d bytes %s %s", size, where, file), file, size, free}
}

func (m Machine) hostLimit() (memoryLimit, error) {
	const meminfo = "/proc/meminfo"
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return memoryLimit{}, os.NewSyscallError("sysinfo", err)
	}
	limit := memoryLimit{name: "the host's memory", file: meminfo, size: int64(info.Totalram) * int64(info.Unit)}
	if _, ok := available(m.Text(meminfo)); !ok {
		limit.name += ", of which cached files count as used because " + meminfo + " cannot be read"
	}
	limit.free = func() (int64, error) {
		text, err := m.read(meminfo)
		if free, ok := available(text); ok || err != nil {
			return free, err
		}
		err = unix.Sysinfo(&info)
		return int64(info.Freeram+info.Bufferram) * int64(info.Unit), os.NewSyscallError("sysinfo", err)
	}
	return limit, nil
}

func available(meminfo string) (int64, bool) {
	kib, ok := field(meminfo, "MemAvailable:")
	return kib << 10, ok && kib >= 0 && kib <= math.MaxInt64>>10
}
