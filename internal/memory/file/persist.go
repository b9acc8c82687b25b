package file

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
)

// small is the size up to which a range takes only microseconds to flush from the CPU's caches.
const small = 64 << 10

// quickFlush is the most that a flush may have taken, for the next to be worth waiting for.
const quickFlush = 500 * time.Microsecond

// A flusher runs one flush at a time. Each serves all the calls that arrived during the one before.
type flusher struct {
	mu      sync.Mutex
	waiting []flush
	running bool
	slow    bool // the last flush took longer than quickFlush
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
func (f *File) Persist(off, n int64, soon func(flush func()), done func(error)) (later bool, err error) {
	method := f.Storage.Method
	if method == diag.FenceOnly {
		memops.StoreFence()
		return false, nil
	}
	// If this quick flush faults, flushRound finds out whether the file was truncated or the medium has failed.
	flushed := n == 0 || method == diag.CacheFlush && n <= small && memops.FlushCached(f.Bytes[off:][:n])
	q := &f.flusher
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.lost != nil || flushed {
		return false, q.lost
	}
	q.waiting = append(q.waiting, flush{off, off + n, done})
	if q.running {
		return true, nil
	}
	q.running = true
	q.busy.Add(1)
	if soon != nil && !q.slow && n <= small {
		soon(f.flushNext)
	} else {
		go f.flushNext()
	}
	return true, nil
}

// flushNext serves all who are waiting.
func (f *File) flushNext() {
	q := &f.flusher
	defer q.busy.Done()
	q.mu.Lock()
	round, lost, began := q.waiting, q.lost, time.Now()
	q.waiting = nil
	q.mu.Unlock()
	if lost == nil {
		lost = f.flushRound(round)
	}
	q.mu.Lock()
	q.lost, q.slow = lost, time.Since(began) > quickFlush
	q.running = len(q.waiting) > 0
	if q.running {
		q.busy.Add(1)
		go f.flushNext()
	}
	q.mu.Unlock()

	present := f.Present() // A truncation meanwhile has dropped pages with no error.
	for _, w := range round {
		if lost == nil && w.to > present {
			w.done(errs.ErrStorage)
		} else {
			w.done(lost)
		}
	}
	f.splitPage(round[len(round)-1])
}

// flushRound flushes each line of the ranges once, and makes one call to the kernel for all of them.
func (f *File) flushRound(round []flush) error {
	slices.SortFunc(round, func(a, b flush) int { return cmp.Compare(a.from, b.from) })
	var end int64
	for _, w := range round {
		if from := max(w.from, end); f.isDAX() && from < w.to && !memops.FlushCached(f.Bytes[from:w.to]) {
			// What is left of a truncated file still has to be flushed. Any other fault is the medium's.
			if present := f.Present(); present >= w.to || from < present && !memops.FlushCached(f.Bytes[from:present]) {
				return unix.EIO
			}
		}
		end = max(end, w.to)
	}
	if f.drain == nil {
		return nil
	}
	return f.drain(round[0].from, end)
}

// splitPage has the kernel keep a small range in small pages. It may cache a file in pages of
// 2 MiB, and a store makes all of one dirty. Advice about a part of one splits it, while it is clean.
func (f *File) splitPage(w flush) {
	if f.Storage.Method == diag.Msync && w.to-w.from <= small {
		_ = unix.Madvise(f.Bytes[(w.to-1)&^int64(page-1):w.to], unix.MADV_COLD)
	}
}

func (f *File) msync(from, to int64) error {
	return unix.Msync(f.Bytes[from-from%int64(page):to], unix.MS_SYNC)
}

func (f *File) flushController(_, _ int64) error {
	_, err := f.deepFlush.WriteAt([]byte("1"), 0)
	return err
}
