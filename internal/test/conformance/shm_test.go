package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
	"github.com/yonder-rdma/yonder/internal/test/testenv"
)

// sharedMappings returns the permissions of this process's mappings of peers' regions and rings.
func sharedMappings(t *testing.T) map[string]string {
	byRange := map[string]string{}
	for line := range strings.Lines(string(assert.Must(os.ReadFile("/proc/self/maps"))(t))) {
		if strings.Contains(line, "memfd:yonder") {
			fields := strings.Fields(line)
			byRange[fields[0]] = fields[1]
		}
	}
	return byRange
}

func TestAMappingAllowsNoMoreThanTheRights(t *testing.T) {
	const r, w, a = yonder.Read, yonder.Write, yonder.Atomic
	p := suite{}.connect(t, shmAlloc)
	for _, c := range []struct {
		access, direct  yonder.Access
		size            int64
		mapped, refusal string
	}{
		{0, 0, 4096, "", "shm-needs-read"},
		{w, 0, 4096, "", "shm-needs-read"},
		{a, 0, 4096, "", "shm-needs-read"},
		{w | a, 0, 4096, "", "shm-needs-read"},
		{r, r, 4099, "r--s", ""},
		{r | w, r | w, 4099, "rw-s", ""},
		{r | a, r | a, 4096, "rw-s", ""},
		{r | a, r, 4099, "r--s", "shm-partial-word"},
		{all, all, 4099, "rw-s", ""},
	} {
		name := fmt.Sprint(c.access, " ", c.size)
		before := sharedMappings(t)
		remote := p.publish(name, c.size, c.access)
		mapped := ""
		for place, permissions := range sharedMappings(t) {
			if before[place] == "" {
				mapped += permissions
			}
		}
		assert.Equal(t, name+": the mapping", mapped, c.mapped)
		if c.refusal != "" {
			wantRefusal(t, remote.Path(), c.refusal)
		} else {
			assert.Equal(t, name+": refusals", len(remote.Path().Refusals), 0)
		}
		for class, err := range map[yonder.Access]error{
			r: remote.Read(p.ctx, make([]byte, 8), 0),
			w: remote.Write(p.ctx, make([]byte, 8), 8),
			a: remote.Store(p.ctx, 16, 1),
		} {
			if c.access&class == 0 {
				wantError(t, err, yonder.ErrAccess)
				continue
			}
			assert.OK(t, err)
			assert.Equal(t, fmt.Sprint(name, ": ", class, " is direct"), remote.Path().Rung(class) == yonder.Direct, c.direct&class != 0)
		}
	}
}

func TestAGPUsMemoryIsMappedOnlyWithBothRights(t *testing.T) {
	onGPURoutes(t, []route{gpuOnSHM}, mib, func(t *testing.T, p *pair) {
		for _, access := range []yonder.Access{0, yonder.Read, yonder.Write} {
			path := p.publish(access.String(), mib, access).Path()
			assert.Equal(t, access.String(), path.GPU, "staged")
			wantRefusal(t, path, "gpu-no-ipc")
		}
	})
}

// A RegionBatch describes regions from Alloc, which are published as "0", "1" and so on.
type RegionBatch struct {
	Count int
	Size  int64
}

func (c *Child) PublishMany(b RegionBatch, _ *None) error {
	for i := range b.Count {
		if err := c.Publish(RegionSpec{Name: strconv.Itoa(i), Memory: "alloc", Size: b.Size, Access: all}, new(yonder.Handle)); err != nil {
			return err
		}
	}
	return nil
}

// LeakSockets passes the child's sockets to a shell, so that they outlive the child.
// The shell ends when the child's standard input closes.
func (c *Child) LeakSockets(None, *None) error {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	files := []uintptr{0}
	for _, e := range entries {
		fd, _ := strconv.Atoi(e.Name())
		if target, _ := os.Readlink("/proc/self/fd/" + e.Name()); strings.HasPrefix(target, "socket:") {
			files = append(files, uintptr(fd))
		}
	}
	files = slices.Insert(files, 1, 2, 2)
	_, err = syscall.ForkExec("/bin/sh", []string{"sh", "-c", "read line"}, &syscall.ProcAttr{Files: files})
	return err
}

// killLeavingSockets returns once the process is dead. Its connections stay open, and so tell its peers nothing.
func (p *process) killLeavingSockets() {
	p.t.Helper()
	var head, size uintptr
	if _, _, errno := unix.RawSyscall(unix.SYS_GET_ROBUST_LIST, 0, uintptr(unsafe.Pointer(&head)), uintptr(unsafe.Pointer(&size))); errno != 0 {
		p.t.Skipf("this kernel has no robust futexes: %v", errno)
	}
	p.do("LeakSockets", None{})
	p.kill()
	for {
		err := unix.Waitid(unix.P_PID, p.pid(), new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil)
		if err != unix.EINTR {
			assert.OK(p.t, err)
			return
		}
	}
}

func TestNoDirectOperationSucceedsOnceTheOwnerIsDead(t *testing.T) {
	p := suite{peerTimeout: hangLimit}.connect(t, shmAlloc)
	regions := long.Choose(20, 2100) // The kernel marks at most 2,048 robust futexes when a thread dies.
	p.owner.do("PublishMany", RegionBatch{regions, 4096})
	remotes := []*yonder.Remote{p.r}
	for i := range regions {
		remotes = append(remotes, p.lookup(strconv.Itoa(i)))
	}
	p.owner.killLeavingSockets()
	q := p.queue()
	buf := make([]byte, 4096)
	for _, r := range remotes {
		if r.Path().Write != yonder.Direct {
			continue // The owner had too few descriptors.
		}
		q.Write(r, buf, 0)
		for _, err := range []error{
			r.Write(p.ctx, buf[:8], 0), r.Write(p.ctx, buf, 0), r.Read(p.ctx, buf[:8], 0), r.Read(p.ctx, buf, 0),
			errorOf(r.FetchAdd(p.ctx, 0, 1)), r.Store(p.ctx, 0, 1), errorOf(r.Load(p.ctx, 0)), q.Wait(p.ctx),
		} {
			wantError(t, err, yonder.ErrPeerLost)
		}
	}
	assert.OK(t, p.peer.Err()) // The session is still up, so the errors came from the regions' stamps.
}

func TestNoCopyToAMappedGPUSucceedsOnceTheOwnerIsDead(t *testing.T) {
	onGPURoutes(t, []route{gpuOnSHM}, mib, func(t *testing.T, p *pair) {
		p.owner.killLeavingSockets()
		wantError(t, p.r.Write(p.ctx, make([]byte, 8), 0), yonder.ErrPeerLost)
	})
}

func TestLookingUpAndClosingTakesBoundedMappings(t *testing.T) {
	p := suite{}.connect(t, shmAlloc)
	p.owner.do("PublishMany", RegionBatch{3, 2 * mib})
	// A program with a large heap collects as seldom as this.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	growth := func(rounds int, name func(int) string) int {
		before := statusBytes(t, os.Getpid(), "VmSize")
		for i := range rounds {
			r := p.lookup(name(i))
			assert.Equal(t, "the rung", r.Path().Read, yonder.Direct)
			assert.OK(t, errors.Join(errorOf(r.Load(p.ctx, 0)), r.Close()))
		}
		// The kernel may join dropped views into one mapping, so they are counted by their addresses.
		return (statusBytes(t, os.Getpid(), "VmSize") - before) / (4 * mib)
	}
	if views := growth(1000, func(int) string { return "0" }); views > 500 {
		t.Errorf("one region has left about %d views", views)
	}
	if !long.Enabled() {
		return
	}
	if views := growth(13000, func(i int) string { return strconv.Itoa(i % 3) }); views > 9000 {
		t.Errorf("three regions have left about %d views", views)
	}
}

// UseUpMappings makes mappings of the program's own, until n more are left below vm.max_map_count.
func (c *Child) UseUpMappings(n int, _ *None) error {
	count, limit, _ := host.This.Mappings()
	page := os.Getpagesize()
	b, err := unix.Mmap(-1, 0, (limit-n-count)*page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	for at := 0; err == nil && at < len(b); at += 2 * page {
		err = unix.Mprotect(b[at:at+page], unix.PROT_READ)
	}
	return err
}

// MapUntilRefused maps a file again and again, and says how many mappings the process then has left.
func (c *Child) MapUntilRefused(file string, left *int) error {
	var regions []*yonder.Region
	for {
		r, err := c.node.MapFile(file, yonder.Read)
		if errors.Is(err, yonder.ErrTooLarge) && strings.Contains(err.Error(), "vm.max_map_count") {
			break
		}
		if err != nil {
			return err
		}
		regions = append(regions, r)
	}
	count, limit, _ := host.This.Mappings()
	*left = limit - count
	for _, r := range regions {
		r.Close()
	}
	_, err := c.node.MapFile(file, yonder.Read)
	return err
}

func TestRunningOutOfMappingsGivesASlowerPathAndThenAnError(t *testing.T) {
	long.Only(t)
	_, limit, _ := host.This.Mappings()
	if limit > 1<<20 {
		t.Skip("it would take too long to use up this host's mappings")
	}
	exhausted, other := start(t, Options{}), start(t, Options{})
	exhausted.do("UseUpMappings", limit/16+500)
	for _, p := range []*process{exhausted, other} {
		p.publish("r", "alloc", 2*mib)
	}
	for user, owner := range map[*process]*process{exhausted: other, other: exhausted} {
		assert.Equal(t, "the path", invoke[string](user, "DialAndWrite", owner.addr), "shm emulated")
		wantRefusal(t, invoke[yonder.Path](user, "LookupAndKeep", owner.addr), "shm-no-mapping")
	}
	file := t.TempDir() + "/file"
	assert.OK(t, os.WriteFile(file, []byte{1}, 0o600))
	if left := invoke[int](exhausted, "MapUntilRefused", file); left < limit/17 {
		t.Errorf("the program has only %d mappings left", left)
	}
}

// DropPrivileges gives up every capability, by becoming another user.
func (c *Child) DropPrivileges(None, *None) error {
	if os.Getuid() != 0 {
		return nil
	}
	return syscall.Setuid(65534)
}

// CanReopenMappings reports whether the process may open its own mappings as files.
func (c *Child) CanReopenMappings(_ None, may *bool) error {
	entries, _ := os.ReadDir("/proc/self/map_files")
	if len(entries) > 0 {
		_, err := os.Stat("/proc/self/map_files/" + entries[0].Name())
		*may = err == nil
	}
	return nil
}

func TestSmallRegionsLeaveTheProgramItsDescriptors(t *testing.T) {
	for _, privileged := range []bool{true, false} {
		t.Run(fmt.Sprint("privileged=", privileged), func(t *testing.T) {
			parallelIfQuick(t)
			spare, regions := long.Choose(100, 200), long.Choose(110, 400)
			ctx := testContext(t)
			owner := start(t, Options{})
			if !privileged {
				owner.do("DropPrivileges", None{})
			}
			reopens := invoke[bool](owner, "CanReopenMappings", None{})
			before := owner.descriptors()
			for i := range spare {
				owner.do("Publish", RegionSpec{Name: fmt.Sprint("local", i), Memory: "alloc", Size: 4096})
			}
			assert.Equal(t, "descriptors for regions that no peer can map", owner.descriptors()-before, 0)
			owner.do("LimitDescriptors", spare)
			owner.do("PublishMany", RegionBatch{regions, 4096})
			owner.publish("large", "alloc", 2*mib)
			if taken := owner.descriptors() - before; taken > spare/2 {
				t.Fatalf("the regions have taken %d of %d descriptors", taken, spare)
			}

			peer := assert.Must(open(t, Options{}.config()).Dial(ctx, owner.addr))(t)
			assert.Equal(t, "a large region's rung", assert.Must(peer.Lookup(ctx, "large"))(t).Path().Write, yonder.Direct)
			for i := range regions {
				r := assert.Must(peer.Lookup(ctx, strconv.Itoa(i)))(t)
				path := r.Path()
				if reopens || i < spare/4 {
					assert.Equal(t, "a small region's rung", path.Write, yonder.Direct)
				} else if i > spare {
					wantRefusal(t, path, "shm-no-memfd")
				}
				assert.OK(t, r.Write(ctx, filled(byte(i), 4096), 0))
			}
			for i := range regions {
				got := invoke[[]byte](owner, "Peek", Range{Name: strconv.Itoa(i), N: 4096})
				assert.Equal(t, "a region has its own bytes", bytes.Equal(got, filled(byte(i), 4096)), true)
			}
		})
	}
}

// RaceAllocs has two goroutines allocate at once, and counts those that are granted.
func (c *Child) RaceAllocs(size int64, granted *int) error {
	outcomes := make(chan error)
	for range 2 {
		go func() { outcomes <- errorOf(c.node.Alloc(size, all)) }()
	}
	for range 2 {
		if err := <-outcomes; err == nil {
			*granted++
		} else if !errors.Is(err, yonder.ErrTooLarge) {
			return err
		}
	}
	return nil
}

// HideProc covers /proc, in the child's own mount namespace.
func (c *Child) HideProc(_ None, done *None) error { return c.MountTmpfs("/proc", done) }

// joinCgroup moves a process into the memory cgroup of another.
func joinCgroup(t *testing.T, p, member *process) {
	for line := range strings.Lines(string(assert.Must(os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", member.pid())))(t))) {
		if strings.Contains(line, "yonder-test-") {
			fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
			assert.OK(t, os.WriteFile("/sys/fs/cgroup/"+fields[1]+fields[2]+"/cgroup.procs", []byte(strconv.Itoa(p.pid())), 0))
		}
	}
}

func TestAllocsThatRaceInACgroupAreRefusedAndNotKilled(t *testing.T) {
	long.Only(t)
	racers := []*process{startInCgroup(t, 256*mib, Options{})}
	for range 5 {
		p := spawn(t, syscall.CLONE_NEWNS|syscall.CLONE_NEWIPC|syscall.CLONE_NEWPID).open(Options{})
		joinCgroup(t, p, racers[0])
		racers = append(racers, p)
	}
	var outcomes []func() (int, error)
	for _, p := range racers {
		outcomes = append(outcomes, invokeAsync[int](p, "RaceAllocs", int64(96*mib)))
	}
	granted := 0
	for _, outcome := range outcomes {
		granted += assert.Must(outcome())(t)
	}
	if granted < 1 || granted > 2 {
		t.Errorf("%d allocations were granted", granted)
	}
}

func TestACgroupsLimitHoldsWithoutProc(t *testing.T) {
	member := startInCgroup(t, 128*mib, Options{})
	blind := spawn(t, syscall.CLONE_NEWNS).open(Options{})
	joinCgroup(t, blind, member)
	testenv.Need(t, "mounts", blind.try("HideProc", None{}))
	alloc := func(size int64) error {
		return errorOf(invokeAsync[yonder.Handle](blind, "Publish", RegionSpec{Name: "r", Memory: "alloc", Size: size, Access: all})())
	}
	assert.ErrorSays(t, alloc(160*mib), "the cgroup's limit of 134217728 bytes")
	assert.OK(t, alloc(16*mib))
}
