package memory

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

// status returns a size from /proc/self/status, in bytes.
func status(t *testing.T, name string) int {
	t.Helper()
	found := regexp.MustCompile(name + `:\s+(\d+) kB`).FindStringSubmatch(host.This.Text("/proc/self/status"))
	if found == nil {
		t.Fatalf("the process has no %s", name)
	}
	kib, _ := strconv.Atoi(found[1])
	return kib << 10
}

func sparseFile(t *testing.T, size int64) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "file")
	assert.OK(t, os.WriteFile(name, nil, 0o600))
	assert.OK(t, os.Truncate(name, size))
	return name
}

// cycle makes and frees memory, and expects all earlier slices of it to fault while each is open.
func cycle(t *testing.T, rounds int, obtain func() (*Memory, error)) {
	t.Helper()
	var stale [][]byte
	for round := range rounds {
		m := assert.Must(obtain())(t)
		// The kernel gives the highest free addresses to whoever else asks.
		other := assert.Must(unix.Mmap(-1, 0, min(len(m.Bytes), 1<<20), unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))(t)
		for _, b := range stale {
			if memops.Copy(b, []byte{1}) || memops.Copy(b[len(b)-1:], []byte{1}) {
				t.Fatalf("round %d: a store through a stale slice has landed", round)
			}
		}
		stale = append(stale, m.Bytes)
		m.Free()
		_ = unix.Munmap(other)
	}
}

func TestAStaleSliceFaults(t *testing.T) {
	for _, size := range []int64{1, 1 << 20, 5 << 20} {
		file := sparseFile(t, size)
		cycle(t, 20, func() (*Memory, error) { return MapFile(file, true) })
		cycle(t, 20, func() (*Memory, error) { return Alloc(size) })
	}
}

func TestClosedRegionsCostFewMappingsAndPageTables(t *testing.T) {
	files := []string{sparseFile(t, 1), sparseFile(t, 1<<20), sparseFile(t, 3<<20), sparseFile(t, 1<<30)}
	mappingsBefore, _, _ := host.This.Mappings()
	tablesBefore := status(t, "VmPTE")
	var open [7]*Memory
	for i := range 8000 {
		m := assert.Must(MapFile(files[i%len(files)], false))(t)
		memops.Copy(make([]byte, 1), m.Bytes)
		slot := i * i % len(open) // Regions close in another order than they open.
		if open[slot] != nil {
			open[slot].Free()
		}
		open[slot] = m
	}
	for _, m := range open {
		if m != nil {
			m.Free()
		}
	}
	if count, _, _ := host.This.Mappings(); count > mappingsBefore+100 {
		t.Errorf("%d mappings have become %d", mappingsBefore, count)
	}
	if more := status(t, "VmPTE") - tablesBefore; more > 1<<20 {
		t.Errorf("page tables have grown by %d bytes", more)
	}
}

func TestClosedRegionsLeaveMostAddressesFree(t *testing.T) {
	size := spareAddresses() / 16
	file, before := sparseFile(t, int64(size)), status(t, "VmSize")
	for range 300 { // That is more than twice the address space.
		m := assert.Must(MapFile(file, false))(t)
		m.Free()
	}
	if more := status(t, "VmSize") - before; more < spareAddresses()/2 || more > 2*spareAddresses()+size {
		t.Errorf("%d GiB stay reserved", more>>30)
	}
}

func TestAStaleSliceFaultsUnderALimitOnAddresses(t *testing.T) {
	if memops.RaceEnabled {
		t.Skip("the race detector takes addresses as it likes")
	}
	// What earlier tests have closed would use the limit up.
	for _, g := range []*generation{&regionSpace.young, &regionSpace.old} {
		for _, b := range g.byStart {
			unreserve(b)
		}
		*g = generation{}
	}
	const size = 4 << 30
	var old unix.Rlimit
	assert.OK(t, unix.Getrlimit(unix.RLIMIT_AS, &old))
	assert.OK(t, unix.Setrlimit(unix.RLIMIT_AS, &unix.Rlimit{Cur: uint64(status(t, "VmSize") + size*3/2), Max: old.Max}))
	defer unix.Setrlimit(unix.RLIMIT_AS, &old)
	file := sparseFile(t, size)
	cycle(t, 20, func() (*Memory, error) { return MapFile(file, true) })
}
