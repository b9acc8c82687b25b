package host

import (
	"fmt"
	"math"
	"strconv"
	"strings"
)

// FreeMemory returns how many more bytes the process can have without being
// killed for it, and what sets that limit.
func (m Machine) FreeMemory() (free int64, limiter string) {
	free = math.MaxInt64
	if kib, ok := field(m.Text("/proc/meminfo"), "MemAvailable:"); ok && kib >= 0 && kib <= math.MaxInt64>>10 {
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
			stat := m.Text(dir + "/memory.stat")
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
		quota, period, ok := strings.Cut(m.Text(dir+"/cpu.max"), " ")
		if !ok {
			quota, period = m.Text(dir+"/cpu.cfs_quota_us"), m.Text(dir+"/cpu.cfs_period_us")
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

// Memlock returns how many bytes the process may pin and how many it has, if there is a limit.
func (m Machine) Memlock() (limit, pinned int64, limited bool) { return m.MemlockOf("proc/self") }

// MemlockOf is Memlock for the process with a folder in /proc.
func (m Machine) MemlockOf(process string) (limit, pinned int64, limited bool) {
	const ipcLock = 1 << 14
	status := m.Text(process + "/status")
	_, rest, _ := strings.Cut(status, "CapEff:")
	var capabilities uint64
	_, _ = fmt.Sscanf(rest, "%x", &capabilities)
	// A capability in a user namespace does not lift the limit.
	users := strings.Join(strings.Fields(m.Text(process+"/uid_map")), " ")
	if capabilities&ipcLock != 0 && (users == "" || users == "0 0 4294967295") {
		return 0, 0, false
	}
	_, rest, _ = strings.Cut(m.Text(process+"/limits"), "Max locked memory")
	_, err := fmt.Sscanf(rest, "%d", &limit)
	kib, _ := field(status, "VmPin:")
	return limit, kib << 10, err == nil
}
