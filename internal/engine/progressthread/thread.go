// Package progressthread serves a peer's small operations while the program's goroutines occupy every processor.
//
// Go lets a goroutine that has become runnable wait for 10 to 20 ms behind each one that computes, and the engine's
// workers are goroutines. The progress thread is a thread that Go regards as being in a system call, so it needs
// no processor. It steps in when requests arrive on the socket of a sleeping responder and no worker picks them up.
//
// It parses requests with package wire and performs them with package memops, as a responder does. But it cannot be a
// responder, because code without a processor may not allocate, take a lock or wake a goroutine. So it leaves
// messages, flushes, large requests and all regions that are not in the lock-free region.Index to the engine.
//
// Everything that watch calls follows the rules in internal/memory/memops/blocking.go. The exception is the
// cipher, which is not go:nosplit: see enter_dynamic.go. The uses of unsafe here pass fields of the Thread to
// system calls, which is safe because it is on the heap and does not move.
package progressthread

import (
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory/region"
)

const (
	// gracePeriod is how long the engine has to notice a request by itself.
	gracePeriod = 250 * time.Microsecond
	// backoff keeps the thread from waking for every request while the engine keeps up.
	backoff = 2 * time.Millisecond
	// After starvedAfter rounds in which the engine has not run, the thread tells the pool that the program is computing.
	starvedAfter = 8
	// untilReady makes sleep wait for a request.
	untilReady = -1
)

// A Thread is the progress thread of one node. The nil Thread accepts no socket.
type Thread struct {
	pool    *progress.Pool
	sockets socketTable

	mu      sync.Mutex
	poller  *progress.PollerState // nil until the thread runs
	stop    int                   // an eventfd that ends the thread
	running sync.WaitGroup

	// Only the thread itself uses these. They are not local variables because it has little stack.
	pollFDs [2]unix.PollFd
	timeout unix.Timespec
	events  [64]unix.EpollEvent
	server  server
	fullFD  int // the socket that has made watch return, or -1
}

// New returns a Thread, which starts when it is first offered a socket. It returns nil if this build cannot have one.
func New(regions *region.Table, pool *progress.Pool) *Thread {
	if !supported {
		return nil
	}
	t := &Thread{pool: pool}
	t.server.regions = &regions.Index
	return t
}

// start starts the thread if it is not running yet, and reports whether it runs.
func (t *Thread) start() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.poller != nil {
		return true
	}
	stop, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		return false
	}
	t.stop = stop
	t.poller = t.pool.PollerState()
	t.running.Go(t.run)
	return true
}

// Close ends the thread. Call it after every socket has been reclaimed, and before the pool is closed.
func (t *Thread) Close() {
	if t == nil || t.poller == nil {
		return
	}
	_, _ = unix.Write(t.stop, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	t.running.Wait()
	unix.Close(t.stop)
}

// run takes a processor only to hand a full socket back to its responder.
func (t *Thread) run() {
	for {
		withoutProcessor((*Thread).watch, t)
		if t.fullFD < 0 {
			return
		}
		t.sockets.find(t.fullFD).handBack(t.server.unsent())
	}
}

// watch serves the sockets whenever the engine does not. It returns at Close, or when a socket has not taken all of its replies.
//
//go:nosplit
func (t *Thread) watch() {
	t.fullFD = -1
	for t.sleep(untilReady) {
		polls := atomic.LoadUint64(&t.poller.Polls)
		pause := gracePeriod
		for round := 1; t.sleep(pause) && atomic.LoadUint64(&t.poller.Polls) == polls; round++ {
			if round%starvedAfter == 0 {
				atomic.StoreUint32(&t.poller.Starved, 1)
			}
			n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(t.poller.Epoll), uintptr(unsafe.Pointer(&t.events)), uintptr(len(t.events)), 0, 0, 0)
			pause = untilReady
			for i := 0; errno == 0 && i < int(n); i++ {
				fd := int(t.events[i].Fd)
				if !serveSocket(t, fd) {
					pause = gracePeriod // The socket stays ready, so waiting for it would not sleep.
				} else if t.server.full() {
					t.fullFD = fd
					return
				}
			}
		}
		t.sleep(backoff)
	}
}

// sleep waits for d, which is less than a second, or untilReady. It reports false once Close has been called.
//
//go:nosplit
func (t *Thread) sleep(d time.Duration) bool {
	t.pollFDs[0] = unix.PollFd{Fd: int32(t.stop), Events: unix.POLLIN}
	t.pollFDs[1] = unix.PollFd{Fd: int32(t.poller.Epoll), Events: unix.POLLIN}
	if d == untilReady {
		_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&t.pollFDs)), 2, 0, 0, 0, 0)
	} else {
		t.timeout.Nsec = int64(d)
		_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&t.pollFDs)), 1, uintptr(unsafe.Pointer(&t.timeout)), 0, 0, 0)
	}
	return t.pollFDs[0].Revents == 0
}

// socketIO makes a recvfrom or sendto call that does not block, and returns how many bytes it has moved.
// It returns 0 for any failure, which the engine will then meet for itself.
//
//go:nosplit
func socketIO(call uintptr, fd int, buf []byte, flags uintptr) int {
	if len(buf) == 0 {
		return 0
	}
	moved, _, errno := syscall.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), flags|unix.MSG_DONTWAIT, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(moved)
}
