package host

import (
	"fmt"
	"math"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// A memoryLimit is something that gets a process killed when it runs out: the host's memory, or a cgroup's limit.
type memoryLimit struct {
	name string
	file string // that all processes under the limit can open
	size int64
	// free returns how many more bytes those processes can have now.
	free func() (int64, error)
}

// memoryLimits returns all the limits that the process can see above itself.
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
	for _, dir := range dirs {
		for _, v := range []struct{ limit, usage, prefix string }{
			{"memory.max", "memory.current", ""},
			{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
		} {
			file := dir + "/" + v.limit
			text, err := m.read(file)
			if err != nil {
				return nil, err
			}
			// Version 2 writes no limit as "max", and version 1 as a huge number.
			size, err := strconv.ParseInt(text, 10, 64)
			if err != nil || size < 0 || size > math.MaxInt64/2 {
				continue
			}
			name := fmt.Sprintf("the cgroup's limit of %d bytes in %s", size, file)
			limits = append(limits, memoryLimit{name, file, size, func() (int64, error) {
				used, err := m.cgroupUse(dir, v.usage, v.prefix)
				return max(size-used, 0), err
			}})
		}
	}
	return limits, nil
}

// cgroupUse returns the bytes that a cgroup uses, less its cached files, which the kernel drops before it kills.
func (m Machine) cgroupUse(dir, usageFile, prefix string) (int64, error) {
	usage, err := m.read(dir + "/" + usageFile)
	if err != nil {
		return 0, err
	}
	stat, err := m.read(dir + "/memory.stat")
	if err != nil {
		return 0, err
	}
	used, _ := strconv.ParseInt(usage, 10, 64)
	active, _ := field(stat, prefix+"active_file")
	inactive, _ := field(stat, prefix+"inactive_file")
	return max(used-active-inactive, 0), nil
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
