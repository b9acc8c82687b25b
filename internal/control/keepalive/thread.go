package keepalive

import (
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/sys"
)

// The functions that run calls have no Go processor. They must not grow the stack, allocate, store a pointer,
// wait for a lock, defer or fault. So each function is nosplit and calls only nosplit functions.

// quietIntervals is how many intervals pass in silence before a token is sent.
const quietIntervals = 3

// The operations of futex(2), within one process.
const futexWait, futexWake = 128, 129

// A thread visits each output once in a period. A process has one thread for as long as it has any output.
type thread struct {
	first  unsafe.Pointer // *output; atomic, as are the next three
	period int64          // the shortest interval so far, or 0 once the thread is to end
	futex  uint32         // changes with the period, which wakes the thread
	passes uint32         // is odd while the thread goes through the list

	clock, timeout unix.Timespec // only the thread uses them
}

var (
	mu      sync.Mutex
	current *thread
)

// add gives an output to the thread, which it starts if there is none.
func add(o *output, interval time.Duration) {
	mu.Lock()
	defer mu.Unlock()
	if current == nil {
		current = &thread{period: int64(interval)}
		go current.run()
	}
	t := current
	o.next = t.first
	if o.next != nil {
		(*output)(o.next).previous = o
	}
	atomic.StorePointer(&t.first, unsafe.Pointer(o))
	if int64(interval) < t.period {
		t.setPeriod(interval)
	}
}

// remove returns once the thread no longer uses o.
func remove(o *output) {
	t := unlink(o)
	for pass := atomic.LoadUint32(&t.passes); pass%2 == 1 && atomic.LoadUint32(&t.passes) == pass; {
		sys.Yield()
	}
}

func unlink(o *output) *thread {
	mu.Lock()
	defer mu.Unlock()
	t := current
	link := &t.first
	if o.previous != nil {
		link = &o.previous.next
	}
	atomic.StorePointer(link, o.next)
	if o.next != nil {
		(*output)(o.next).previous = o.previous
	}
	o.previous = nil
	if t.first == nil {
		t.setPeriod(0)
		current = nil
	}
	return t
}

func (t *thread) setPeriod(period time.Duration) {
	atomic.StoreInt64(&t.period, int64(period))
	atomic.AddUint32(&t.futex, 1)
	_, _, _ = syscall.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&t.futex)), futexWake, 1)
}

//go:nosplit
//go:noinline
func (t *thread) run() {
	sys.EnterSyscallBlock()
	for t.sleep() {
		t.pass()
	}
	sys.ExitSyscall()
}

// sleep reports false if the thread is to end.
//
//go:nosplit
//go:noinline
func (t *thread) sleep() bool {
	futex := atomic.LoadUint32(&t.futex)
	period := atomic.LoadInt64(&t.period)
	if period == 0 {
		return false
	}
	t.timeout.Sec = period / 1e9
	t.timeout.Nsec = period % 1e9
	_, _, _ = syscall.RawSyscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(&t.futex)), futexWait, uintptr(futex), uintptr(unsafe.Pointer(&t.timeout)), 0, 0)
	return true
}

//go:nosplit
//go:noinline
func (t *thread) pass() {
	_, _, _ = syscall.RawSyscall6(unix.SYS_CLOCK_GETTIME, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&t.clock)), 0, 0, 0, 0)
	now := time.Duration(t.clock.Sec*1e9 + t.clock.Nsec)
	atomic.AddUint32(&t.passes, 1)
	for o := (*output)(atomic.LoadPointer(&t.first)); o != nil; o = (*output)(atomic.LoadPointer(&o.next)) {
		o.sendIfQuiet(now)
	}
	atomic.AddUint32(&t.passes, 1)
}
