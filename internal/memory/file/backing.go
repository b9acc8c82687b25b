package file

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/host"
)

const (
	// maxAccesses limits the threads that read one device's mappings, and those that write them. Go allows a process 10,000.
	maxAccesses = 128
	// From crowdedFrom accesses under way, the next is not expected to be quick.
	crowdedFrom = 4
	// A file system that has taken a write is not asked again for thawedFor. Freezing it takes longer than that.
	thawedFor = 100 * time.Microsecond
)

// A Backing is the file system or the device that a page fault in some memory may wait for.
type Backing struct {
	// Each access holds a token. Reads and writes have separate ones, since a frozen file system can still be read.
	reads, writes chan struct{}
	thawedUntil   atomic.Int64 // as a time since began
}

var began = time.Now()

// backings are by device number.
var backings sync.Map

func backingOn(device uint64) *Backing {
	b, _ := backings.LoadOrStore(device, &Backing{reads: make(chan struct{}, maxAccesses), writes: make(chan struct{}, maxAccesses)})
	return b.(*Backing)
}

// BackingOf returns the backing of the program's own memory, or nil if that is not a mapping of a file on a disk or a server.
func BackingOf(b []byte) *Backing {
	device, found := host.FileMappedIn(b)
	if !found {
		return nil
	}
	if unix.Major(device) == 0 {
		switch host.This.MountOn(device).Type {
		case "", "tmpfs", "devtmpfs", "ramfs", "hugetlbfs": // The file system of shared anonymous memory is not mounted.
			return nil
		}
	}
	return backingOn(device)
}

func (b *Backing) turns(write bool) chan struct{} {
	if write {
		return b.writes
	}
	return b.reads
}

// Crowded reports whether several accesses to the device are under way.
func (b *Backing) Crowded(write bool) bool { return len(b.turns(write)) >= crowdedFrom }

// Begin waits for a turn at the device. It reports false if cancel, which may be nil, is closed first.
func (b *Backing) Begin(write bool, cancel <-chan struct{}) bool {
	turns := b.turns(write)
	select {
	case turns <- struct{}{}:
		return true
	default:
	}
	select {
	case turns <- struct{}{}:
		return true
	case <-cancel:
		return false
	}
}

// End gives back the turn that Begin took.
func (b *Backing) End(write bool) { <-b.turns(write) }

// AwaitThaw waits while the file system is frozen, by writing no bytes. A page fault would wait too, but might
// hold Linux's lock on the address space meanwhile, and so stop every thread that maps or unmaps memory.
func (f *File) AwaitThaw() {
	if f.freezable == nil {
		return
	}
	now := time.Since(began)
	if int64(now) < f.Backing.thawedUntil.Load() {
		return
	}
	_ = f.freezable.Control(func(fd uintptr) { _, _ = unix.Pwrite(int(fd), nil, 0) })
	f.Backing.thawedUntil.Store(int64(now + thawedFor))
}
