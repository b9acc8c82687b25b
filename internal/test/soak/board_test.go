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
	// hands is how many workers share one member's connection to another.
	hands = 2
)

// members make a group. The lab's CPU is emulated, and has enough to do with two.
var members = map[bool]int{false: maxMembers, true: 2}[inLab]

type workerID struct{ user, owner, hand int }

func workerIDs(yield func(workerID) bool) {
	for i := range members * members * hands {
		if id := (workerID{i / hands / members, i / hands % members, i % hands}); id.user != id.owner && !yield(id) {
			return
		}
	}
}

// seat numbers the workers of one owner.
func (id workerID) seat() int { return (id.user-id.owner+members-1)%members*hands + id.hand }

func (id workerID) String() string {
	return fmt.Sprintf("worker %d of member %d on member %d", id.hand, id.user, id.owner)
}

// A board is a file that all of a group map. So the counts outlive a kill, and can be read during a freeze.
type board [maxMembers][(maxMembers - 1) * hands]progress

type progress struct{ succeeded, bytes, failed, uncertain, lost atomic.Int64 }

func (p *progress) successes() int64 { return p.succeeded.Load() }
func (p *progress) losses() int64    { return p.lost.Load() }

func openBoard(dir string) *board {
	return (*board)(unsafe.Pointer(&mapFile(filepath.Join(dir, "board"), int(unsafe.Sizeof(board{})))[0]))
}

func (b *board) of(id workerID) *progress { return &b[id.owner][id.seat()] }

type tally struct{ succeeded, bytes, failed, uncertain int64 }

func (t *tally) add(u tally) {
	*t = tally{t.succeeded + u.succeeded, t.bytes + u.bytes, t.failed + u.failed, t.uncertain + u.uncertain}
}

func (b *board) tally() (t tally) {
	for id := range workerIDs {
		p := b.of(id)
		t.add(tally{p.succeeded.Load(), p.bytes.Load(), p.failed.Load(), p.uncertain.Load()})
	}
	return t
}

// mapFile makes the file if there is none.
func mapFile(path string, size int) []byte {
	f := must(os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600))
	defer f.Close()
	check(f.Truncate(int64(size)))
	return must(unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED))
}
