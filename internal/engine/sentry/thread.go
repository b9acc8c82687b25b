package progressthread

import (
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// What watch calls runs without a processor. It may not allocate, store a pointer, take a lock,
// defer or fault. In a static build it may not check its stack either: so each function here and in
// serve.go is nosplit and calls only its like, also when nothing is inlined, which CI tries.

// The linker limits a chain of direct nosplit calls to 800 bytes of stack, which
// a build for a debugger would pass. These calls end a chain, and watchUnscheduled has the room.
var (
	visit    = (*Thread).visit
	serveAll = (*Thread).serveAll
	serve    = (*Thread).serve
	perform  = (*request).perform
)

func (s *Thread) run() {
	for fd := s.watchUnscheduled(); fd >= 0; fd = s.watchUnscheduled() {
		s.handBack(s.post(fd))
	}
}

const (
	// grace is how long the engine has to hear of a request by itself.
	grace = 250 * time.Microsecond
	// rest keeps a sentry that is not needed from waking for every request.
	rest = 2 * time.Millisecond
	// After starvedAfter looks with no sign of the engine, the pool is told that the program computes.
	starvedAfter = 8
	forever      = -1
)

// watch returns a socket that did not take all of its replies, or -1 at Close.
//
//go:nosplit
//go:noinline
func (s *Thread) watch() int {
	for s.wait(forever) {
		harvests := atomic.LoadUint64(&s.pulse.Polls)
		pause := grace
		for looks := 1; s.wait(pause) && atomic.LoadUint64(&s.pulse.Polls) == harvests; looks++ {
			if looks%starvedAfter == 0 {
				atomic.StoreUint32(&s.pulse.Starved, 1)
			}
			n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(s.pulse.Epoll), uintptr(unsafe.Pointer(&s.events)), uintptr(len(s.events)), 0, 0, 0)
			pause = forever
			for i := 0; errno == 0 && i < int(n); i++ {
				fd := int(s.events[i].Fd)
				if !visit(s, fd) {
					pause = grace // It stays ready.
				} else if s.unsent.from < s.unsent.to {
					return fd
				}
			}
		}
		s.wait(rest)
	}
	return -1
}

// wait sleeps for d, or forever until a sleeping task has work. It reports false at Close.
//
//go:nosplit
func (s *Thread) wait(d time.Duration) bool {
	s.waitFor[0].Fd, s.waitFor[0].Events, s.waitFor[0].Revents = int32(s.stop), unix.POLLIN, 0
	s.waitFor[1].Fd, s.waitFor[1].Events = int32(s.pulse.Epoll), unix.POLLIN
	count, timeout := uintptr(2), uintptr(0)
	s.timeout.Nsec = int64(d)
	if d != forever {
		count, timeout = 1, uintptr(unsafe.Pointer(&s.timeout))
	}
	_, _, _ = syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&s.waitFor)), count, timeout, 0, 0, 0)
	return s.waitFor[0].Revents == 0
}

//go:nosplit
func (s *Thread) post(fd int) *Post {
	if fd >= maxChunks*chunkSize {
		return nil
	}
	chunk := (*[chunkSize]Post)(atomic.LoadPointer(&s.chunks[fd/chunkSize]))
	if chunk == nil {
		return nil
	}
	return &chunk[fd%chunkSize]
}

// visit serves the whole requests at the front of a socket, and reports whether
// there were any. It keeps the post if some of the replies are left over.
//
//go:nosplit
func (s *Thread) visit(fd int) bool {
	p := s.post(fd)
	if p == nil || !atomic.CompareAndSwapUint32(&p.state, offered, withSentry) {
		return false
	}
	s.to, s.unsent.from, s.unsent.to = 0, 0, 0
	var replied int
	if p.ciphers != nil {
		replied = s.visitEncrypted(fd, p.ciphers)
	} else {
		replied = s.visitClear(fd)
	}
	if s.to > 0 {
		atomic.AddUint64(p.replied, uint64(replied))
		atomic.AddUint64(p.steps, 1)
	}
	if s.unsent.from == s.unsent.to {
		atomic.StoreUint32(&p.state, offered)
	}
	return s.to > 0
}

// visitClear returns how many bytes of replies the engine need not send.
//
//go:nosplit
func (s *Thread) visitClear(fd int) (replied int) {
	in := bytesOf(&s.in)[:]
	taken := serveAll(s, in[:transfer(unix.SYS_RECVFROM, fd, in, unix.MSG_PEEK)])
	transfer(unix.SYS_RECVFROM, fd, in[:taken], 0)
	s.send(fd, bytesOf(&s.out)[:s.to])
	return s.unsent.from
}

// serveAll serves the requests that in begins with, and returns their length.
//
//go:nosplit
func (s *Thread) serveAll(in []byte) (taken int) {
	s.index.Enter()
	for n := 1; n > 0; taken += n {
		n = serve(s, in[taken:])
	}
	s.index.Exit()
	return taken
}

//go:nosplit
func (s *Thread) send(fd int, replies []byte) {
	s.unsent.from, s.unsent.to = transfer(unix.SYS_SENDTO, fd, replies, unix.MSG_NOSIGNAL), len(replies)
}

// transfer returns 0 for any failure, which the engine will meet in its turn.
//
//go:nosplit
func transfer(call uintptr, fd int, buf []byte, flags uintptr) int {
	if len(buf) == 0 {
		return 0
	}
	moved, _, errno := syscall.RawSyscall6(call, uintptr(fd), uintptr(unsafe.Pointer(&buf[0])), uintptr(len(buf)), flags|unix.MSG_DONTWAIT, 0, 0)
	if errno != 0 {
		return 0
	}
	return int(moved)
}

//go:nosplit
func bytesOf(words *[BufferSize / 8]uint64) *[BufferSize]byte {
	return (*[BufferSize]byte)(unsafe.Pointer(words))
}
