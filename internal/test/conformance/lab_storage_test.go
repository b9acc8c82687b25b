package conformance

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
)

// These tests use the lab's disks and persistent memory, over tcp and verbs.

// A labOwner is an owner in another process, and a peer of it on each transport.
type labOwner struct {
	t     *testing.T
	ctx   context.Context
	owner *process
	nodes map[string]*yonder.Node
	peers map[string]*yonder.Peer
	made  int
}

func newLabOwner(t *testing.T, peerTimeout time.Duration) *labOwner {
	needLab(t)
	s := &labOwner{t: t, ctx: testContext(t), nodes: map[string]*yonder.Node{}, peers: map[string]*yonder.Peer{}}
	s.owner = start(t, Options{Devices: oneRail.far, PeerTimeout: peerTimeout})
	for _, transport := range []string{"tcp", "verbs"} {
		s.nodes[transport] = open(t, Options{Transports: []string{transport}, Devices: oneRail.near, PeerTimeout: peerTimeout}.config())
		s.peers[transport] = assert.Must(s.nodes[transport].Dial(s.ctx, s.owner.addr))(t)
	}
	return s
}

// publish has the owner make the region "r", and returns it by transport.
func (s *labOwner) publish(memory, path string, size int64) map[string]*yonder.Remote {
	s.made++
	if s.made > 1 {
		s.owner.do("Close", "r")
	}
	s.owner.do("Publish", RegionSpec{"r", memory, path, size, all})
	remotes := map[string]*yonder.Remote{}
	for transport, peer := range s.peers {
		remotes[transport] = assert.Must(peer.Lookup(s.ctx, "r"))(s.t)
	}
	return remotes
}

// loopDevice makes a block device of a file.
func loopDevice(t *testing.T, file string, size int64) string {
	device := strings.TrimSpace(shell(t, fmt.Sprintf("modprobe loop; truncate -s %d %s; losetup -f --show %[2]s", size, file)))
	t.Cleanup(func() { shell(t, "losetup -d "+device+"; rm "+file) })
	return device
}

func countFlushes(t *testing.T, device string) int {
	stat := strings.Fields(string(assert.Must(os.ReadFile("/sys/block/" + filepath.Base(device) + "/stat"))(t)))
	return assert.Must(strconv.Atoi(stat[15]))(t)
}

func TestVerbsAndTCPGoOnBesideAStuckDiskAndShareItsNextFlush(t *testing.T) {
	s := newLabOwner(t, timeout)
	device := loopDevice(t, "/mnt/pmem/stuck", 4*mib)
	remotes := s.publish("existing", device, 0)
	assert.Equal(t, "the medium", remotes["tcp"].Path().Medium, "block-device")
	lease := assert.Must(s.peers["tcp"].Attach(s.ctx, invoke[yonder.Handle](s.owner, "Grant", Range{Name: "r", N: 64})))(t)
	assert.OK(t, remotes["tcp"].Write(s.ctx, pattern(1, mib), 0))
	thaw := shellWithUndo(t, "fsfreeze -f /mnt/pmem", "fsfreeze -u /mnt/pmem")
	before := countFlushes(t, device)

	wantError(t, lease.Persist(timeoutAfter(t, timeout/4), 0, 64), context.DeadlineExceeded)
	s.owner.do("Close", "lease")
	var waiting []*yonder.Queue
	for transport, r := range remotes {
		for i := range int64(20) {
			q := s.nodes[transport].NewQueue()
			defer q.Close()
			q.Persist(r, i*4096, 4096)
			q.Flush()
			waiting = append(waiting, q)
		}
	}
	time.Sleep(timeout) // A slow disk must not make the peer count as lost.
	for _, r := range remotes {
		got := make([]byte, 64<<10)
		assert.OK(t, r.Read(s.ctx, got, 0))
		sameBytes(t, "a read meanwhile", got, pattern(1, len(got)))
	}
	wantPending(t, waiting[0].Ready(), "the disk is not stuck")
	thaw()
	for _, q := range waiting {
		assert.OK(t, q.Wait(s.ctx))
	}
	assert.Equal(t, "flushes for 41 calls", countFlushes(t, device)-before, 2)
	sameBytes(t, "the medium", assert.Must(os.ReadFile("/mnt/pmem/stuck"))(t)[:20*4096], pattern(1, 20*4096))
	s.owner.kill()
}

func TestVerbsAndTCPKeepReportingAFailedWriteback(t *testing.T) {
	s := newLabOwner(t, hangLimit)
	healthy := "linear " + loopDevice(t, "/dev/shm/flaky", mib) + " 0"
	const dm = "dmsetup --noudevsync "
	become := func(target string) {
		shell(t, dm+"load flaky --table '0 2048 "+target+"'; "+dm+"resume --noflush --nolockfs flaky")
	}
	shellWithUndo(t, "modprobe dm_mod; "+dm+"create flaky --table '0 2048 "+healthy+"'; dmsetup mknodes", dm+"remove --deferred flaky")
	remotes := s.publish("existing", "/dev/mapper/flaky", 0)
	assert.OK(t, remotes["tcp"].Write(s.ctx, pattern(1, mib/4), 0))
	become("error")
	wantError(t, remotes["tcp"].Persist(s.ctx, 0, mib/4), yonder.ErrStorage)
	become(healthy) // The kernel would now say that all is well.
	for _, r := range remotes {
		assert.OK(t, r.Write(s.ctx, pattern(2, 8), 0))
		err := r.Persist(s.ctx, 0, 8)
		wantError(t, err, yonder.ErrStorage)
		assert.ErrorSays(t, err, "the owner's storage failed")
	}
}

func TestVerbsAndTCPReportADeviceThatShrinks(t *testing.T) {
	s := newLabOwner(t, hangLimit)
	device := loopDevice(t, "/dev/shm/shrinking", mib)
	remotes := s.publish("existing", device, 0)
	assert.OK(t, remotes["tcp"].Write(s.ctx, filled(1, 8), mib/2))
	shell(t, "truncate -s 4096 /dev/shm/shrinking; losetup -c "+device)
	for _, r := range remotes {
		wantError(t, r.Persist(s.ctx, mib/2, 8), yonder.ErrStorage)
		assert.OK(t, r.Persist(s.ctx, 0, 8))
	}
}

func TestVerbsAndTCPSurviveAFileSystemThatFillsOrTurnsReadOnly(t *testing.T) {
	s := newLabOwner(t, hangLimit)
	dir := t.TempDir()
	device := loopDevice(t, "/dev/shm/small", 8*mib)
	shellWithUndo(t, "mkfs.ext4 -qF -b 4096 -m 0 -O ^has_journal "+device+"; mount "+device+" "+dir, "umount -l "+dir)
	local := s.nodes["tcp"]
	wantError(t, errorOf(local.CreateFile(dir+"/large", 9*mib, all)), yonder.ErrStorage, syscall.ENOSPC)
	created := assert.Must(local.CreateFile(dir+"/created", mib, all))(t).Remote()
	remotes := s.publish("file", dir+"/sparse", 16*mib)
	shell(t, "cat /dev/zero >"+dir+"/filler || sync")
	for _, r := range remotes {
		wantError(t, r.Write(s.ctx, filled(1, mib), 8*mib), yonder.ErrStorage, yonder.ErrUncertain)
	}
	assert.OK(t, created.Write(s.ctx, filled(1, mib), 0))
	assert.OK(t, created.Persist(s.ctx, 0, mib))

	shell(t, "rm "+dir+"/filler")
	assert.OK(t, remotes["tcp"].Write(s.ctx, filled(1, 8), 0))
	shell(t, "mount -o remount,abort "+dir) // The kernel does the same after a disk error.
	for _, r := range remotes {
		wantError(t, r.Persist(s.ctx, 0, 8), yonder.ErrStorage)
	}
	wantError(t, errorOf(local.CreateFile(dir+"/new", mib, all)), yonder.ErrStorage)
	wantError(t, errorOf(local.MapFile(dir+"/sparse", all)), yonder.ErrStorage)
	for _, r := range s.publish("alloc", "", 2*mib) {
		checkTransfers(t, r)
	}
}

// The power cuts run this once for each persistence domain.
func TestVerbsAndTCPOnPersistentMemory(t *testing.T) {
	s := newLabOwner(t, hangLimit)
	domain := os.Getenv(domainVariable)
	want := map[string]struct{ domain, fsdax, devdax string }{
		"":         {"", "deep-flush", "cache-flush"},
		"mem-ctrl": {"memory_controller", "cache-flush", "cache-flush"},
		"cpu":      {"cpu_cache", "fence", "fence"},
	}[domain]
	// The file and the offset are both clear of the logs that the power cuts use.
	const file, off = "/mnt/pmem/region", 128*mib + 100
	use := func(transport string, r *yonder.Remote, off int64, medium, method string, rung yonder.Rung) yonder.Path {
		t.Helper()
		path := r.Path()
		q := s.nodes[transport].NewQueue()
		defer q.Close()
		if transport == "tcp" {
			rung = yonder.Emulated
		}
		assert.Equal(t, "the path", fmt.Sprint(path.Medium, path.Domain, path.Persist, path.Write), fmt.Sprint(medium, want.domain, method, rung))
		assert.Equal(t, "no-persistence-domain", hasRefusal(path, "no-persistence-domain"), domain == "")
		for _, n := range []int{100, 100 << 10} {
			src := pattern(byte(s.made+len(transport)), n)
			q.Write(r, src, off)
			q.Persist(r, off, int64(n))
			assert.OK(t, q.Wait(s.ctx))
			sameBytes(t, "the owner's bytes", s.owner.peek(off, n), src)
		}
		return path
	}

	defer os.Remove(file)
	remotes := s.publish("created", file, 4*mib)
	for transport, r := range remotes {
		use(transport, r, 100, "fsdax", want.fsdax, yonder.Emulated)
	}
	assert.ErrorSays(t, wantRefusal(t, remotes["verbs"].Path(), "fsdax-needs-odp"), "devdax", "on-demand paging")
	assert.OK(t, os.Truncate(file, 4096))
	for _, r := range remotes {
		wantError(t, r.Write(s.ctx, filled(1, 8), mib), yonder.ErrStorage)
		wantError(t, r.Persist(s.ctx, 0, mib), yonder.ErrStorage)
		assert.OK(t, r.Persist(s.ctx, 0, 4096))
	}

	for _, memory := range []string{"existing", "declared"} {
		remotes = s.publish(memory, os.Getenv("LAB_DEVDAX"), 0)
		use("tcp", remotes["tcp"], off, "devdax", want.devdax, yonder.Native)
		// The lab's adapter is the CPU, so only persistent caches make the declaration true.
		if memory == "existing" || domain != "cpu" {
			rung := yonder.Native
			if memory == "declared" && domain == "mem-ctrl" {
				rung = yonder.Emulated
			}
			path := use("verbs", remotes["verbs"], off, "devdax", want.devdax, rung)
			assert.Equal(t, "ddio-not-durable", hasRefusal(path, "ddio-not-durable"), domain != "")
			continue
		}
		r := remotes["verbs"]
		use("verbs", r, off, "devdax", "read-after-write", yonder.Native)
		s.owner.freeze()
		assert.OK(t, r.Write(s.ctx, filled(1, 100), off))
		assert.OK(t, r.Persist(s.ctx, off, 100))
		s.owner.thaw()
		s.owner.do("Close", "r")
		wantError(t, r.Persist(s.ctx, off, 100), yonder.ErrRevoked)
	}
}
