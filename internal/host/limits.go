package host

import (
	"bufio"
	"fmt"
	"math"
	"strconv"
	"strings"
)

// Mappings returns how many mappings the process has, and how many it may have. The count is valid only if ok is true.
func (m Machine) Mappings() (count, limit int, ok bool) {
	limit = 65530 // Linux's default
	if n, ok := m.number("/proc/sys/vm/max_map_count"); ok {
		limit = int(n)
	}
	maps, err := m.Open("proc/self/maps")
	if err != nil {
		return 0, limit, false
	}
	defer maps.Close()
	lines := bufio.NewScanner(maps)
	for lines.Scan() {
		count++
	}
	return count, limit, lines.Err() == nil
}

// CPUQuota returns how many CPUs' worth of time the process may use, or +Inf.
func (m Machine) CPUQuota() float64 {
	least := math.Inf(1)
	dirs, _ := m.cgroups("cpu")
	for _, dir := range dirs {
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

// Memlock returns how many bytes the process may pin and how many it has pinned, if it has a limit.
func (m Machine) Memlock() (limit, pinned int64, limited bool) { return m.MemlockOf("proc/self") }

// MemlockOf is Memlock for another process, given as its folder, such as "proc/42".
func (m Machine) MemlockOf(process string) (limit, pinned int64, limited bool) {
	const ipcLock = 1 << 14 // CAP_IPC_LOCK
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
