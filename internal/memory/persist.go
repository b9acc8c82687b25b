package memory

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/diag"
)

// A small range takes some microseconds to flush from the caches.
const small = 64 << 10

// quickFlush is the most that a flush may have taken, for the next to be worth waiting for.
const quickFlush = 500 * time.Microsecond

// A flusher makes one flush at a time, for all who came to wait during the last.
type flusher struct {
	mu      sync.Mutex
	waiting []flush
	running bool
	slow    bool // the last one was
	busy    sync.WaitGroup
	// The kernel reports a lost write once, and then says that all is well. So the first failure stays.
	lost error
}

type flush struct {
	from, to int64
	done     func(error)
}

// Persist makes a range durable, and does not wait for a disk. If it reports later, the outcome goes to done,
// which must not block. The error is the system's, or ErrStorage if the range is not all there.
//
// A flush that is likely to be quick is given to soon, if that is set, and any other to a new goroutine.
func (m *Memory) Persist(off, n int64, soon func(flush func()), done func(error)) (later bool, err error) {
	method := m.Storage.Method
	if method == diag.FenceOnly {
		storeFence()
		return false, nil
	}
	// After a fault the slow way finds out whose it is.
	flushed := n == 0 || method == diag.CacheFlush && n <= small && flushCached(m.Bytes[off:][:n])
	f := &m.flusher
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lost != nil || flushed {
		return false, f.lost
	}
	if f.waiting = append(f.waiting, flush{off, off + n, done}); f.running {
		return true, nil
	}
	f.running = true
	if f.busy.Add(1); soon != nil && !f.slow && n <= small {
		soon(m.flushNext)
	} else {
		go m.flushNext()
	}
	return true, nil
}

// flushNext serves all who are waiting.
func (m *Memory) flushNext() {
	f := &m.flusher
	defer f.busy.Done()
	f.mu.Lock()
	round, lost, began := f.waiting, f.lost, time.Now()
	f.waiting = nil
	if f.mu.Unlock(); lost == nil {
		lost = m.flushRound(round)
	}
	f.mu.Lock()
	f.lost, f.slow = lost, time.Since(began) > quickFlush
	if f.running = len(f.waiting) > 0; f.running {
		f.busy.Add(1)
		go m.flushNext()
	}
	f.mu.Unlock()

	present := m.Present() // A truncation meanwhile has dropped pages with no error.
	for _, w := range round {
		if lost == nil && w.to > present {
			w.done(diag.ErrStorage)
		} else {
			w.done(lost)
		}
	}
	m.splitPage(round[len(round)-1])
}

// flushRound flushes each line of the ranges once, and makes one call to the kernel for all of them.
func (m *Memory) flushRound(round []flush) error {
	slices.SortFunc(round, func(a, b flush) int { return cmp.Compare(a.from, b.from) })
	var end int64
	for _, w := range round {
		if from := max(w.from, end); m.DAX() && from < w.to && !flushCached(m.Bytes[from:w.to]) {
			// What is left of a truncated file still has to be flushed. Any other fault is the medium's.
			if present := m.Present(); present >= w.to || from < present && !flushCached(m.Bytes[from:present]) {
				return unix.EIO
			}
		}
		end = max(end, w.to)
	}
	if m.drain == nil {
		return nil
	}
	return m.drain(round[0].from, end)
}

// splitPage has the kernel keep a small range in small pages. It may cache a file in pages of
// 2 MiB, and a store makes all of one dirty. Advice about a part of one splits it, while it is clean.
func (m *Memory) splitPage(w flush) {
	if m.Storage.Method == diag.Msync && w.to-w.from <= small {
		_ = unix.Madvise(m.Bytes[(w.to-1)&^int64(page-1):w.to], unix.MADV_COLD)
	}
}

func (m *Memory) msync(from, to int64) error {
	return unix.Msync(m.Bytes[from-from%int64(page):to], unix.MS_SYNC)
}

func (m *Memory) flushController(_, _ int64) error {
	_, err := m.deepFlush.WriteAt([]byte("1"), 0)
	return err
}
