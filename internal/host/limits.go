package host

import (
	"fmt"
	"io/fs"
	"math"
	"strconv"
	"strings"
)

// FreeMemory returns how many more bytes the process can have without being
// killed for it, and what sets that limit.
func (m Machine) FreeMemory() (free int64, limiter string) {
	free = math.MaxInt64
	if kib, ok := field(m.read("/proc/meminfo"), "MemAvailable:"); ok && kib >= 0 && kib <= math.MaxInt64>>10 {
		free, limiter = kib<<10, "the host's memory"
	}
	for _, dir := range m.cgroups("memory") {
		for _, v := range []struct{ limit, usage, prefix string }{
			{"memory.max", "memory.current", ""},
			{"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"},
		} {
			limit, ok := m.number(dir + "/" + v.limit)
			if !ok {
				continue
			}
			used, _ := m.number(dir + "/" + v.usage)
			// The kernel drops cached files before it kills.
			stat := m.read(dir + "/memory.stat")
			active, _ := field(stat, v.prefix+"active_file")
			inactive, _ := field(stat, v.prefix+"inactive_file")
			if room := limit - max(used-active-inactive, 0); room < free {
				free, limiter = max(room, 0), fmt.Sprintf("the cgroup's limit of %d bytes in %s/%s", limit, dir, v.limit)
			}
		}
	}
	return free, limiter
}

// CPUQuota returns how many CPUs' worth of time the process may use, or +Inf.
func (m Machine) CPUQuota() float64 {
	least := math.Inf(1)
	for _, dir := range m.cgroups("cpu") {
		quota, period, ok := strings.Cut(m.read(dir+"/cpu.max"), " ")
		if !ok {
			quota, period = m.read(dir+"/cpu.cfs_quota_us"), m.read(dir+"/cpu.cfs_period_us")
		}
		// "max" and -1 mean that there is none.
		q, _ := strconv.ParseInt(quota, 10, 64)
		p, _ := strconv.ParseInt(period, 10, 64)
		if q > 0 && p > 0 {
			least = min(least, float64(q)/float64(p))
		}
	}
	return least
}

// An Identity tells running kernels apart, and network namespaces within one.
// A part that the process cannot see is empty.
type Identity struct {
	Boot    string `json:"boot"`
	Network string `json:"network"`
}

// Identity returns the identity of this process's surroundings.
func (m Machine) Identity() Identity {
	network, _ := fs.ReadLink(m.FS, "proc/self/ns/net")
	return Identity{m.read("/proc/sys/kernel/random/boot_id"), network}
}
