package sys

import (
	"os"
	"structs"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An IO is a read of a file that is open with O_DIRECT.
type IO struct {
	Bytes []byte
	Off   int64
	Done  bool // in full
}

// These are Linux's struct iocb and struct io_event.
type (
	request struct {
		_           structs.HostLayout
		data, _     uint64
		opcode, _   uint16 // 0 is a read
		fd          uint32
		buffer, n   uint64
		off         int64
		_           uint64
		flags, bell uint32
	}
	event struct {
		_         structs.HostLayout
		data, _   uint64
		result, _ int64
	}
)

// maxIOs is how many the process has under way. The host has a limit for all, usually 65,536.
const maxIOs = 1024

// A ring is Linux's asynchronous I/O. A thread that waited in a read would keep Go's processor from the next.
type ring struct {
	id     uintptr
	bell   *os.File // an eventfd
	bellFD int

	mu      sync.Mutex
	free    []uint64 // indices of slots
	reaping bool
	slots   [maxIOs]struct {
		request
		*IO
		waiter *sync.WaitGroup
	}
}

// theRing is nil where the kernel refuses. It is kept, since destroying one takes many milliseconds.
var theRing = sync.OnceValue(func() *ring {
	r := new(ring)
	if _, _, errno := unix.Syscall(unix.SYS_IO_SETUP, maxIOs, uintptr(unsafe.Pointer(&r.id)), 0); errno != 0 {
		return nil
	}
	var err error
	if r.bellFD, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return nil
	}
	r.bell = os.NewFile(uintptr(r.bellFD), "eventfd")
	for i := range uint64(maxIOs) {
		r.free = append(r.free, i)
	}
	return r
})

// ReadAll has as many of the reads under way at once as it can, and waits for those.
// It reports no error: the caller does what is not Done in the usual way, which does.
func ReadAll(fd uintptr, ios []IO) {
	r := theRing()
	if r == nil {
		return
	}
	var waiter sync.WaitGroup
	defer waiter.Wait()
	requests := r.take(fd, ios, &waiter)
	if len(requests) == 0 {
		return
	}
	n, _, errno := unix.Syscall(unix.SYS_IO_SUBMIT, r.id, uintptr(len(requests)), uintptr(unsafe.Pointer(&requests[0])))
	if errno != 0 {
		n = 0
	}
	if refused := requests[n:]; len(refused) > 0 {
		r.mu.Lock()
		for _, request := range refused {
			r.finish(request.data, -1)
		}
		r.mu.Unlock()
		_, _ = r.bell.Write([]byte{1, 0, 0, 0, 0, 0, 0, 0}) // The reaper may have nothing left to wait for.
	}
}

func (r *ring) take(fd uintptr, ios []IO, waiter *sync.WaitGroup) []*request {
	r.mu.Lock()
	defer r.mu.Unlock()
	const ringsBell = 1
	requests := make([]*request, min(len(ios), len(r.free)))
	for i := range requests {
		index, io := r.free[len(r.free)-1], &ios[i]
		s := &r.slots[index]
		s.IO, s.waiter, s.request = io, waiter, request{
			data: index, fd: uint32(fd), buffer: uint64(uintptr(unsafe.Pointer(&io.Bytes[0]))), n: uint64(len(io.Bytes)), off: io.Off,
			flags: ringsBell, bell: uint32(r.bellFD),
		}
		requests[i], r.free = &s.request, r.free[:len(r.free)-1]
	}
	waiter.Add(len(requests))
	if !r.reaping {
		r.reaping = true
		go r.reap()
	}
	return requests
}

func (r *ring) finish(index uint64, result int64) {
	s := &r.slots[index]
	s.Done = result == int64(len(s.Bytes))
	s.waiter.Done()
	s.IO, s.waiter, r.free = nil, nil, append(r.free, index)
}

// reap runs while anything is under way.
func (r *ring) reap() {
	var events [128]event
	var count [8]byte
	for more := true; more; {
		n, _, errno := unix.RawSyscall6(unix.SYS_IO_GETEVENTS, r.id, 0, uintptr(len(events)), uintptr(unsafe.Pointer(&events)), 0, 0)
		if errno != 0 {
			n = 0
		}
		r.mu.Lock()
		for _, e := range events[:n] {
			r.finish(e.data, e.result)
		}
		more = len(r.free) < maxIOs
		r.reaping = more
		r.mu.Unlock()
		if more && int(n) < len(events) {
			_, _ = r.bell.Read(count[:])
		}
	}
}
