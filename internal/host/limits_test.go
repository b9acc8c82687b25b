package host

import (
	"io/fs"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

const (
	v2 = "30 24 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
	v1 = "31 24 0:27 / /cg/memory rw shared:5 - cgroup cgroup rw,memory\n" +
		"32 24 0:28 / /cg/cpu rw shared:6 - cgroup cgroup rw,cpu,cpuacct\n" +
		"33 24 0:29 / /cg/cpuset rw shared:7 - cgroup cgroup rw,cpuset\n"
	v1Groups = "4:memory:/job\n3:cpu,cpuacct:/job\n2:cpuset:/other\n"
	hostFree = 8 << 20
)

func machineWith(files map[string]string) Machine {
	tree := fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return Machine{tree}
}

func link(to string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(to), Mode: fs.ModeSymlink} }

// files is machineWith for names and texts in alternation.
func files(nameAndText ...string) Machine {
	texts := map[string]string{}
	for pair := range slices.Chunk(nameAndText, 2) {
		texts[pair[0]] = pair[1]
	}
	return machineWith(texts)
}

func TestLimitsAreTheTightestThatApply(t *testing.T) {
	type files = map[string]string
	none := math.Inf(1)
	for _, c := range []struct {
		name, mounts, groups string
		files                files
		free                 int64
		limiter              string
		cpus                 float64
	}{
		{"no cgroups", "", "", nil, hostFree, "the host's memory", none},
		{"v2 with no limit", v2, "0::/job", files{
			"job/memory.max": "max", "job/memory.current": "400", "job/cpu.max": "max 100000",
		}, hostFree, "the host's memory", none},
		{"v1 with no limit", v1, v1Groups, files{
			"memory/job/memory.limit_in_bytes": "9223372036854771712",
			"cpu/job/cpu.cfs_quota_us":         "-1", "cpu/job/cpu.cfs_period_us": "100000",
		}, hostFree, "the host's memory", none},
		{"v2, where cached files count as free", v2, "0::/job", files{
			"job/memory.max": "1000", "job/memory.current": "400", "job/cpu.max": "150000 100000",
			"job/memory.stat": "anon 300\nfile 100\ninactive_file 20\nactive_file 10",
		}, 630, "1000 bytes in /cg/job/memory.max", 1.5},
		{"v1 beside an empty v2", v1 + strings.Replace(v2, "/cg", "/cg/unified", 1), v1Groups + "0::/", files{
			"memory/job/memory.limit_in_bytes": "1000", "memory/job/memory.usage_in_bytes": "400",
			"memory/job/memory.stat":   "active_file 1\ninactive_file 2\ntotal_active_file 10\ntotal_inactive_file 20",
			"cpu/job/cpu.cfs_quota_us": "25000", "cpu/job/cpu.cfs_period_us": "50000",
			"cpu/other/cpu.cfs_quota_us": "1000", "cpu/other/cpu.cfs_period_us": "50000",
		}, 630, "/cg/memory/job/memory.limit_in_bytes", 0.5},
		{"a parent with less room", v2, "0::/pod/job", files{
			"pod/memory.max": "5000", "pod/memory.current": "4900", "pod/cpu.max": "100000 100000",
			"pod/job/memory.max": "1000", "pod/job/cpu.max": "400000 100000",
		}, 100, "/cg/pod/memory.max", 1},
		{"a child with less room, and a sibling", v2, "0::/pod/job", files{
			"pod/memory.max": "5000", "pod/cpu.max": "400000 100000",
			"pod/job/memory.max": "1000", "pod/job/cpu.max": "200000 100000",
			"pod/other/memory.max": "1", "pod/other/cpu.max": "1000 100000",
		}, 1000, "/cg/pod/job/memory.max", 2},
		{"a limit above the host's memory", v2, "0::/job", files{"job/memory.max": "1000000000"}, hostFree, "the host's memory", none},
		{"use beyond the limit", v2, "0::/job", files{"job/memory.max": "1000", "job/memory.current": "1200"}, 0, "memory.max", none},
		{"a container with its own namespace", v2, "0::/", files{
			"memory.max": "1000", "cpu.max": "50000 100000",
		}, 1000, "/cg/memory.max", 0.5},
		{"a container that is shown its own part", strings.ReplaceAll(v1, " / ", " /docker/c1 "), "4:memory:/docker/c1/job\n3:cpu,cpuacct:/docker/c1", files{
			"memory/memory.limit_in_bytes": "5000", "memory/job/memory.limit_in_bytes": "1000",
			"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000",
		}, 1000, "/cg/memory/job/memory.limit_in_bytes", 2},
		{"v1 with a limit above the part that is shown", v1, v1Groups, files{
			"memory/memory.limit_in_bytes": "9223372036854771712", "memory/memory.usage_in_bytes": "400",
			"memory/job/memory.limit_in_bytes": "5000", "memory/job/memory.stat": "hierarchical_memory_limit 1000",
		}, 600, "1000 bytes above /cg/memory/memory.limit_in_bytes", none},
		{"a part whose name mountinfo escapes", strings.Replace(v2, " / ", ` /a\134x2db\040c.scope `, 1), `0::/a\x2db c.scope/job`, files{
			"job/memory.max": "1000", "job/cpu.max": "50000 100000",
		}, 1000, "/cg/job/memory.max", 0.5},
	} {
		t.Run(c.name, func(t *testing.T) {
			tree := fstest.MapFS{
				"proc/meminfo":        {Data: []byte("MemTotal:  16384 kB\nMemFree:  1024 kB\nMemAvailable:  8192 kB\n")},
				"proc/self/mountinfo": {Data: []byte("24 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + c.mounts)},
				"proc/self/cgroup":    {Data: []byte(c.groups)},
			}
			for name, text := range c.files {
				tree["cg/"+name] = &fstest.MapFile{Data: []byte(text + "\n")}
			}
			if free, limiter := freeMemory(t, Machine{tree}); free != c.free || !strings.Contains(limiter, c.limiter) {
				t.Errorf("%d bytes are free within %s, want %d and %s", free, limiter, c.free, c.limiter)
			}
			assert.Equal(t, "the quota", Machine{tree}.CPUQuota(), c.cpus)
		})
	}
}

func TestTheLimitOnMappingsIsReadWhole(t *testing.T) {
	want, err := os.ReadFile("/proc/sys/vm/max_map_count")
	count, limit, ok := This.Mappings()
	if err != nil || !ok || count < 3 || strconv.Itoa(limit) != strings.TrimSpace(string(want)) {
		t.Errorf("got %d of %d mappings, want a limit of %s; %v", count, limit, want, err)
	}
}

// freeMemory returns what is free under the tightest limit, and its name.
func freeMemory(t *testing.T, m Machine) (least int64, limiter string) {
	t.Helper()
	limits := assert.Must(m.memoryLimits())(t)
	for _, limit := range limits {
		free := assert.Must(limit.free())(t)
		if limiter == "" || free < least {
			least, limiter = free, limit.name
		}
	}
	return least, limiter
}

func TestAMachineWithoutProcStillHasLimits(t *testing.T) {
	var info unix.Sysinfo_t
	assert.OK(t, unix.Sysinfo(&info))
	bare := Machine{fstest.MapFS{}}
	free, limiter := freeMemory(t, bare)
	if free <= 0 || free > int64(info.Totalram)*int64(info.Unit) || !strings.Contains(limiter, "/proc/meminfo cannot be read") {
		t.Errorf("%d bytes are free within %s", free, limiter)
	}
	assert.Equal(t, "the quota", bare.CPUQuota(), math.Inf(1))

	pid := strconv.Itoa(os.Getpid())
	for limiter, files := range map[string]map[string]string{
		"/sys/fs/cgroup/memory.max": {"sys/fs/cgroup/memory.max": "1000"},
		"/sys/fs/cgroup/pod/memory.max": {
			"sys/fs/cgroup/other/cgroup.procs": pid + "0", "sys/fs/cgroup/other/memory.max": "1",
			"sys/fs/cgroup/pod/job/cgroup.procs": "0\n" + pid, "sys/fs/cgroup/pod/memory.max": "1000",
		},
		"/sys/fs/cgroup/memory/job/memory.limit_in_bytes": {
			"sys/fs/cgroup/cpu/cgroup.procs": pid, "sys/fs/cgroup/memory/cgroup.procs": "",
			"sys/fs/cgroup/memory/job/cgroup.procs": pid, "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "1000",
		},
	} {
		if free, got := freeMemory(t, machineWith(files)); free != 1000 || !strings.HasSuffix(got, limiter) {
			t.Errorf("%d bytes are free within %s, want 1000 and %s", free, got, limiter)
		}
	}
}
