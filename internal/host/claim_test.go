package host

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

const mib = 1 << 20

// A pod is a tree of real files for a cgroup of version 2, with two containers that have no limits of their own.
type pod struct {
	t    *testing.T
	root string

	mu   sync.Mutex
	used int64
}

const podLimit = 256 * mib

func newPod(t *testing.T) *pod {
	p := &pod{t: t, root: t.TempDir()}
	p.write("cg/pod/memory.max", strconv.Itoa(podLimit))
	return p
}

func (p *pod) write(name, text string) {
	name = filepath.Join(p.root, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o700), os.WriteFile(name+"~", []byte(text), 0o600), os.Rename(name+"~", name)); err != nil {
		p.t.Error(err)
	}
}

// container returns the machine as a container sees it, which shares only the cgroups with the others.
func (p *pod) container(name string) Machine {
	p.write(name+"/proc/meminfo", "MemAvailable: 99999999 kB")
	p.write(name+"/proc/self/mountinfo", v2)
	p.write(name+"/proc/self/cgroup", "0::/pod/"+name)
	assert.OK(p.t, os.Symlink("../cg", filepath.Join(p.root, name, "cg")))
	return Machine{os.DirFS(filepath.Join(p.root, name))}
}

func (p *pod) use(n int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used += n
	if p.used > podLimit {
		p.t.Errorf("the pod uses %d MiB", p.used/mib)
	}
	p.write("cg/pod/memory.current", strconv.FormatInt(p.used, 10))
}

// fill takes all of a claim, or gives back what it has taken.
func (p *pod) fill(c *MemoryClaim) error {
	defer c.Release()
	for taken := int64(0); c.left > 0; taken += ClaimStep {
		if err := c.Take(func() error { p.use(ClaimStep); return nil }); err != nil {
			p.use(-taken)
			return err
		}
	}
	return nil
}

func mustClaim(t *testing.T, m Machine, size int64) *MemoryClaim {
	t.Helper()
	c := assert.Must(m.ClaimMemory(size))(t)
	t.Cleanup(c.Release)
	return c
}

func TestClaimsSeeEachOtherUntilTheyAreTakenOrReleased(t *testing.T) {
	p := newPod(t)
	var claims []*MemoryClaim
	for i := range 10 {
		claims = append(claims, mustClaim(t, p.container("c"+strconv.Itoa(i)), 16*mib))
	}
	assert.Equal(t, "bytes that the others claim", reserveWholeClaims(claims[0].limits[1]), 9*16*mib)
	claims[1].Release()
	assert.Equal(t, "bytes that the others claim", reserveWholeClaims(claims[0].limits[1]), 8*16*mib)
	assert.OK(t, claims[2].Take(func() error { return nil }))
	assert.Equal(t, "bytes that the others claim", reserveWholeClaims(claims[0].limits[1]), 8*16*mib-ClaimStep)
}

func TestALateClaimGivesWayToOneThatMoves(t *testing.T) {
	t.Parallel() // It waits for maxClaimWait.
	p := newPod(t)
	first, late := mustClaim(t, p.container("a"), 160*mib), mustClaim(t, p.container("b"), 160*mib)
	step := func() error { p.use(ClaimStep); return nil }
	for late.Take(step) == nil {
		assert.OK(t, first.Take(step))
	}
	// Once each has about 90 MiB, the rest of the late one no longer fits.
	if late.left < 64*mib {
		t.Errorf("it went on until %d MiB were left", late.left/mib)
	}
	p.use(late.left - 160*mib)
	assert.OK(t, p.fill(first))
}

func TestAFrozenClaimKeepsNobodyOutAndIsRefusedWhenItThaws(t *testing.T) {
	t.Parallel() // It waits for maxClaimWait.
	p := newPod(t)
	frozen := mustClaim(t, p.container("a"), 200*mib)
	assert.OK(t, p.fill(mustClaim(t, p.container("b"), 200*mib)))
	assert.ErrorSays(t, p.fill(frozen), "/cg/pod/memory.max")
}

func TestStrayLocksOnALimitKeepNobodyOut(t *testing.T) {
	t.Parallel() // It waits for maxClaimWait.
	p := newPod(t)
	f := assert.Must(os.Open(p.root + "/cg/pod/memory.max"))(t)
	defer f.Close()
	for i := range int64(100) {
		assert.OK(t, unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: i << 40, Len: 1 << 39}))
	}
	assert.OK(t, p.fill(mustClaim(t, p.container("a"), 128*mib)))
}

// failingFS cannot open one file.
type failingFS struct {
	fs.FS
	name string
}

func (f failingFS) Open(name string) (fs.File, error) {
	if name == f.name {
		return nil, syscall.EMFILE
	}
	return f.FS.Open(name)
}

func TestALimitThatCannotBeReadIsNotTakenForNone(t *testing.T) {
	m := newPod(t).container("a")
	for _, name := range []string{"proc/meminfo", "proc/self/cgroup", "proc/self/mountinfo", "cg/pod/memory.max", "cg/pod/memory.current", "cg/pod/memory.stat"} {
		if _, err := (Machine{failingFS{m.FS, name}}).ClaimMemory(mib); !errors.Is(err, syscall.EMFILE) {
			t.Errorf("without %s: got %v", name, err)
		}
	}
}
