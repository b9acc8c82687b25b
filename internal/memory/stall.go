package memory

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

// A backing is the file system or the device that a page fault in some memory may wait for.
type backing struct {
	// These have a token for each access. They are apart, since a frozen file system can still be read.
	reads, writes chan struct{}
	thawedUntil   atomic.Int64 // as a time since began
}

var began = time.Now()

// backings are by device number.
var backings sync.Map

func backingOn(device uint64) *backing {
	b, _ := backings.LoadOrStore(device, &backing{reads: make(chan struct{}, maxAccesses), writes: make(chan struct{}, maxAccesses)})
	return b.(*backing)
}

// backingOf returns the backing of the program's own memory, or nil if that is not a mapping of a file on a disk or a server.
func backingOf(b []byte) *backing {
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

func (b *backing) turns(write bool) chan struct{} {
	if write {
		return b.writes
	}
	return b.reads
}

// Stalls reports whether touching the memory may wait for a disk. Yonder then touches it only
// through its Copy and Apply, between BeginAccess and EndAccess, and where no other work waits behind it.
func (m *Memory) Stalls() bool { return m.backing != nil }

// Crowded reports whether several accesses to the device of memory that stalls are under way.
func (m *Memory) Crowded(write bool) bool { return len(m.backing.turns(write)) >= crowdedFrom }

// BeginAccess waits for a turn at memory that stalls, and reports false if cancel, which may be nil, is closed first.
// Before a write it also waits while the file system is frozen. It needs no pin, so a Close does not wait for it.
func (m *Memory) BeginAccess(write bool, cancel <-chan struct{}) bool {
	turns := m.backing.turns(write)
	select {
	case turns <- struct{}{}:
	default:
		select {
		case turns <- struct{}{}:
		case <-cancel:
			return false
		}
	}
	if write && m.freezable != nil {
		m.awaitThaw()
	}
	return true
}

// EndAccess ends a BeginAccess that reported true.
func (m *Memory) EndAccess(write bool) { <-m.backing.turns(write) }

// awaitThaw writes no bytes, which waits for a frozen file system as any write does. A page fault would wait too,
// but might hold Linux's lock on the address space meanwhile, and so stop every thread that maps or unmaps memory.
func (m *Memory) awaitThaw() {
	now := time.Since(began)
	if int64(now) < m.backing.thawedUntil.Load() {
		return
	}
	_ = m.freezable.Control(func(fd uintptr) { _, _ = unix.Pwrite(int(fd), nil, 0) })
	m.backing.thawedUntil.Store(int64(now + thawedFor))
}
