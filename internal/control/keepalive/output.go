package keepalive

import (
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/sys"
)

// An output is the sending side of a socket, which a writing goroutine shares with the thread.
//
// Each method that takes the lock is nosplit, so Go cannot preempt a goroutine that holds it and
// thereby block the thread. The lock is held for at most a few system calls.
type output struct {
	next     unsafe.Pointer // *output, in the thread's list; atomic
	previous *output
	fd       uintptr
	quiet    time.Duration // the silence after which a token is due

	derived, used uint64 // counts of tokens; atomic
	tokens        [readyTokens * tokenSize]byte

	locked       uint32
	records      []byte // what Write is sending
	sent         int    // bytes of records
	token        [1 + tokenSize]byte
	tokenLeft    int
	sentRecently bool // bytes have been sent since the thread's last visit
	torn         bool // a Write gave up in the middle of a record, so nothing may follow

	lastSend time.Duration // only the thread uses it
}

//go:nosplit
func (o *output) tryLock() bool { return atomic.CompareAndSwapUint32(&o.locked, 0, 1) }

// lock can wait only for the thread, which needs no Go processor to finish.
//
//go:nosplit
func (o *output) lock() {
	for !o.tryLock() {
		sys.Yield()
	}
}

//go:nosplit
func (o *output) unlock() { atomic.StoreUint32(&o.locked, 0) }

// begin makes records the next to be sent.
//
//go:nosplit
//go:noinline
func (o *output) begin(records []byte) {
	o.lock()
	o.records = records
	o.unlock()
}

// push sends as much of the records as the socket takes.
//
//go:nosplit
//go:noinline
func (o *output) push(fd uintptr) syscall.Errno {
	o.lock()
	errno := o.flush(fd)
	o.unlock()
	return errno
}

// end drops the records, and returns how many of their bytes have been sent.
//
//go:nosplit
//go:noinline
func (o *output) end() int {
	o.lock()
	sent := o.sent
	o.torn = o.torn || sent < len(o.records)
	o.records = nil
	o.sent = 0
	o.unlock()
	return sent
}

// flush sends the rest of the token and then of the records. The caller holds the lock.
//
//go:nosplit
func (o *output) flush(fd uintptr) syscall.Errno {
	for o.tokenLeft > 0 || o.sent < len(o.records) {
		rest := o.records[o.sent:]
		if o.tokenLeft > 0 {
			rest = o.token[len(o.token)-o.tokenLeft:]
		}
		n, _, errno := syscall.RawSyscall6(unix.SYS_SENDTO, fd, uintptr(unsafe.Pointer(&rest[0])), uintptr(len(rest)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
		if errno != 0 {
			return errno
		}
		if o.tokenLeft > 0 {
			o.tokenLeft -= int(n)
		} else {
			o.sent += int(n)
		}
		o.sentRecently = true
	}
	return 0
}

// sendIfQuiet runs on the thread. If the socket has been quiet for too long, it sends
// the records that a goroutine has left unsent, or else a token.
//
//go:nosplit
func (o *output) sendIfQuiet(now time.Duration) {
	if !o.tryLock() {
		return
	}
	if !o.sentRecently && !o.torn && now-o.lastSend >= o.quiet {
		used := atomic.LoadUint64(&o.used)
		if o.tokenLeft == 0 && o.sent == len(o.records) && used < atomic.LoadUint64(&o.derived) {
			o.token[0] = marker
			o.tokenLeft = len(o.token)
			for i := range uint64(tokenSize) {
				o.token[1+i] = o.tokens[used%readyTokens*tokenSize+i]
			}
			atomic.StoreUint64(&o.used, used+1)
		}
		_ = o.flush(o.fd) // The reader reports a failure.
	}
	if o.sentRecently {
		o.sentRecently = false
		o.lastSend = now
	}
	o.unlock()
}
