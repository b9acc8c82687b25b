package memory

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/finding"
	"github.com/yonder-rdma/yonder/internal/host"
)

// Shared memory ends in a page of its own, whose first word holds the region's
// id until the region is closed. Peers check that word around each access.
func sharedSize(size int) int { return roundUp(size, page) + page }

func stamp(b []byte) *uint64 { return Word(b, int64(len(b)-page)) }

// headroom is left free for page tables and for the program itself.
const headroom = 8 << 20

// allocating keeps two allocations from counting on the same free memory.
var allocating sync.Mutex

// Alloc returns size bytes of zeros outside Go's heap, every page present, so
// that a shortage is an error now and not a kill later. Other processes can
// map it where the kernel allows, and store to it if peersWrite.
func Alloc(size int64, id uint64, peersWrite bool) (*Memory, error) {
	allocating.Lock()
	defer allocating.Unlock()
	if free, limiter := host.This.FreeMemory(); size > free-headroom-size/256 {
		return nil, finding.Errorf(finding.ErrTooLarge, "only %d bytes are free within %s", max(free-headroom, 0), limiter)
	}
	return alloc(size, id, peersWrite)
}

// alloc never waits for another allocation.
func alloc(size int64, id uint64, peersWrite bool) (*Memory, error) {
	n := sharedSize(int(size))
	m := &Memory{Medium: Allocated, Steady: true}
	fd := -1
	if m.file, m.unshared = NewShared(n); m.file != nil {
		fd = int(m.file.Fd())
	}
	mapping, b, err := mapNew(fd, n, true)
	if err == nil {
		m.mapping, m.Bytes = mapping, b[:size]
		err = populate(b, fd >= 0)
	}
	if err != nil {
		m.Free()
		return nil, finding.Errorf(finding.ErrTooLarge, "%w", err)
	}
	Store(stamp(b), id)
	if fd >= 0 {
		seals := unix.F_SEAL_SEAL
		if !peersWrite {
			seals |= unix.F_SEAL_FUTURE_WRITE
		}
		_, err := unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, seals)
		m.unshared = os.NewSyscallError("sealing a memfd", err)
	}
	return m, nil
}

// populate makes every page present, on huge pages where it can: random
// access to small pages spends most of its time on TLB misses.
func populate(b []byte, shared bool) error {
	huge := b[:len(b)/hugePage*hugePage]
	_ = unix.Madvise(huge, unix.MADV_HUGEPAGE)
	if shared {
		// Most hosts give shared memory huge pages only on this request, which
		// skips a range that has no page yet.
		for i := 0; i < len(huge); i += hugePage {
			if err := unix.Madvise(huge[i:i+page], unix.MADV_POPULATE_WRITE); err != nil {
				break
			}
		}
		_ = unix.Madvise(huge, unix.MADV_COLLAPSE)
	}
	err := unix.Madvise(b, unix.MADV_POPULATE_WRITE)
	if errors.Is(err, unix.EINVAL) { // Linux before 5.14
		err = nil
		if !guard(func() {
			for i := 0; i < len(b); i += page {
				b[i] = 0
			}
		}) {
			err = unix.ENOMEM
		}
	}
	return os.NewSyscallError("madvise", err)
}

// retire tells the peers that map the memory that it is closed.
func (m *Memory) retire() {
	if m.Bytes == nil {
		return
	}
	b := m.Bytes[:cap(m.Bytes)]
	Store(stamp(b), 0)
	// A frozen peer's mapping would otherwise keep the pages. Read-only memory
	// is sealed against this, and is freed once its peers have heard.
	_ = unix.Fallocate(int(m.file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, int64(len(b)))
}

// Descriptor returns the memfd behind allocated memory, or why there is none.
func (m *Memory) Descriptor() (int, error) {
	if m.unshared != nil {
		return -1, m.unshared
	}
	return int(m.file.Fd()), nil
}

// NewShared makes a memfd of n bytes that can neither shrink nor grow. It has
// no name in any file system, so a crash leaves nothing behind.
func NewShared(n int) (*os.File, error) {
	fd, err := unix.MemfdCreate("yonder", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	f := os.NewFile(uintptr(fd), "memfd:yonder")
	if err = f.Truncate(int64(n)); err == nil {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// MapShared maps n bytes of a memfd from a peer, once it is sure that the peer
// cannot take them away again, which would be a SIGBUS here. Seals do not keep
// those of hugetlbfs, whose pool may have no page for a hole that is punched.
func MapShared(fd, n int, writable bool) (*Memory, error) {
	var st unix.Stat_t
	var fs unix.Statfs_t
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	pooled := unix.Fstatfs(fd, &fs) == nil && fs.Type == unix.HUGETLBFS_MAGIC
	if err != nil || pooled || seals&unix.F_SEAL_SHRINK == 0 || unix.Fstat(fd, &st) != nil || n <= 0 || st.Size < int64(n) {
		return nil, fmt.Errorf("the peer's memory is not a sealed memfd of %d bytes", n)
	}
	mapping, b, err := mapNew(fd, n, writable)
	if err != nil {
		return nil, err
	}
	return &Memory{Bytes: b, ReadOnly: !writable, mapping: mapping}, nil
}
