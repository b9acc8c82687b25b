package keepalive

import (
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An output is the sending side of a socket, which a goroutine shares with the thread.
//
// Each method that takes the lock is nosplit, so Go cannot preempt a goroutine that holds it
// and keep the thread out. They report false if the lock is taken, which it is for one system call or two.
type output struct {
	next     unsafe.Pointer // *output, in the thread's list; atomic
	previous *output
	fd       uintptr
	quiet    time.Duration // after which a token is due

	made, used uint64 // tokens, ever; atomic
	tokens     [readyTokens * tokenSize]byte

	locked    uint32
	records   []byte // that are being written
	sent      int    // of records
	token     [1 + tokenSize]byte
	tokenLeft int
	moved     bool // bytes have been sent since the thread last looked
	torn      bool // a record was given up half way, so nothing may follow

	movedAt time.Duration // the thread's own
}

//go:nosplit
func (o *output) lock() bool { return atomic.CompareAndSwapUint32(&o.locked, 0, 1) }

//go:nosplit
func (o *output) unlock() { atomic.StoreUint32(&o.locked, 0) }

// begin makes records the next to be sent.
//
//go:nosplit
//go:noinline
func (o *output) begin(records []byte) bool {
	if !o.lock() {
		return false
	}
	o.records, o.sent = records, 0
	o.unlock()
	return true
}

// push sends what it can of them.
//
//go:nosplit
//go:noinline
func (o *output) push(fd uintptr) (syscall.Errno, bool) {
	if !o.lock() {
		return 0, false
	}
	errno := o.flush(fd)
	o.unlock()
	return errno, true
}

// end lets go of them, and returns how much has been sent.
//
//go:nosplit
//go:noinline
func (o *output) end() (sent int, ok bool) {
	if !o.lock() {
		return 0, false
	}
	sent = o.sent
	o.torn = o.torn || sent < len(o.records)
	o.records, o.sent = nil, 0
	o.unlock()
	return sent, true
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
		o.moved = true
	}
	return 0
}

// look is the thread's turn. If the socket has been quiet for too long, it sends what a goroutine has left, or else a token.
//
//go:nosplit
func (o *output) look(now time.Duration) {
	if !o.lock() {
		return
	}
	if !o.moved && !o.torn && now-o.movedAt >= o.quiet {
		used := atomic.LoadUint64(&o.used)
		if o.tokenLeft == 0 && o.sent == len(o.records) && used < atomic.LoadUint64(&o.made) {
			o.token[0], o.tokenLeft = marker, len(o.token)
			for i := range uint64(tokenSize) {
				o.token[1+i] = o.tokens[used%readyTokens*tokenSize+i]
			}
			atomic.StoreUint64(&o.used, used+1)
		}
		_ = o.flush(o.fd) // A failure is for the reader to report.
	}
	if o.moved {
		o.moved, o.movedAt = false, now
	}
	o.unlock()
}
