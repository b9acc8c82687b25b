package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	maxMembers = 3
	// workersPerPeer is how many workers share one member's connection to another.
	workersPerPeer = 2
)

// members is the size of a group. The lab's emulated CPU can keep up with only two.
var members = func() int {
	if inLab {
		return 2
	}
	return maxMembers
}()

type workerID struct{ user, owner, index int }

func workerIDs(yield func(workerID) bool) {
	for i := range members * members * workersPerPeer {
		id := workerID{i / workersPerPeer / members, i / workersPerPeer % members, i % workersPerPeer}
		if id.user != id.owner && !yield(id) {
			return
		}
	}
}

// slotIndex numbers the workers of one owner.
func (id workerID) slotIndex() int {
	return (id.user-id.owner+members-1)%members*workersPerPeer + id.index
}

func (id workerID) String() string {
	return fmt.Sprintf("worker %d of member %d on member %d", id.index, id.user, id.owner)
}

// counters is a file that the whole group maps, so that the counts outlive a kill and can be read during a freeze.
type counters [maxMembers][(maxMembers - 1) * workersPerPeer]progress

type progress struct{ succeeded, bytes, failed, uncertain, lost atomic.Int64 }

func (p *progress) successes() int64 { return p.succeeded.Load() }
func (p *progress) losses() int64    { return p.lost.Load() }

func openCounters(dir string) *counters {
	return (*counters)(unsafe.Pointer(&mapFile(filepath.Join(dir, "counters"), int(unsafe.Sizeof(counters{})))[0]))
}

func (c *counters) of(id workerID) *progress { return &c[id.owner][id.slotIndex()] }

type totals struct{ succeeded, bytes, failed, uncertain int64 }

func (t *totals) add(u totals) {
	*t = totals{t.succeeded + u.succeeded, t.bytes + u.bytes, t.failed + u.failed, t.uncertain + u.uncertain}
}

func (c *counters) totals() (t totals) {
	for id := range workerIDs {
		p := c.of(id)
		t.add(totals{p.succeeded.Load(), p.bytes.Load(), p.failed.Load(), p.uncertain.Load()})
	}
	return t
}

// mapFile maps a file, which it creates if necessary.
func mapFile(path string, size int) []byte {
	f := must(os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600))
	defer f.Close()
	check(f.Truncate(int64(size)))
	return must(unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
}
