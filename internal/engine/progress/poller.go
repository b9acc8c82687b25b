package progress

import (
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/sys"
)

// A poller wakes tasks when their descriptors are ready.
//
// The descriptors are not given to Go's own poller, which would wake a thread
// for every packet, also while a task is spinning on them. They sit in an epoll
// set only while their task sleeps, and Go's poller watches that set.
type poller struct {
	mu      sync.Mutex
	file    *os.File // nil until the first watch
	pulse   Pulse
	watched map[int32]*Task
	events  [64]unix.EpollEvent
	running sync.WaitGroup
}

// A Pulse lets another thread see whether sleeping tasks get their work. The counters are atomic.
type Pulse struct {
	Epoll    int    // is readable while one has work and has not been woken
	Harvests uint64 // changes whenever they are looked after
	Starved  uint32 // set by that thread when they have not been for long
}

// Pulse returns the pool's pulse, once a task has called Watch.
func (p *Pool) Pulse() *Pulse { return &p.poller.pulse }

func (p *poller) open() error {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	_ = unix.SetNonblock(fd, true)
	p.file, p.pulse.Epoll, p.watched = os.NewFile(uintptr(fd), "epoll"), fd, map[int32]*Task{}
	raw, err := p.file.SyscallConn()
	if err != nil {
		return err
	}
	p.running.Go(func() {
		_ = raw.Read(func(uintptr) bool {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.harvest()
			return false
		})
	})
	return nil
}

func (p *poller) watch(t *Task, fd int, read, write bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.file == nil {
		if err := p.open(); err != nil {
			return err
		}
	}
	event := unix.EpollEvent{Fd: int32(fd)}
	if read {
		event.Events |= unix.EPOLLIN
	}
	if write {
		event.Events |= unix.EPOLLOUT
	}
	op := unix.EPOLL_CTL_ADD
	if p.watched[event.Fd] != nil {
		op = unix.EPOLL_CTL_MOD
	}
	if err := unix.EpollCtl(p.pulse.Epoll, op, fd, &event); err != nil {
		return os.NewSyscallError("epoll_ctl", err)
	}
	p.watched[event.Fd] = t
	return nil
}

func (p *poller) unwatch(fd int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.remove(int32(fd))
}

func (p *poller) remove(fd int32) *Task {
	t := p.watched[fd]
	if t != nil {
		delete(p.watched, fd)
		_ = unix.EpollCtl(p.pulse.Epoll, unix.EPOLL_CTL_DEL, int(fd), nil)
	}
	return t
}

// tryHarvest is for those that keep Go's poller from running.
func (p *poller) tryHarvest() {
	if p.mu.TryLock() {
		p.harvest()
		p.mu.Unlock()
	}
}

// harvest wakes every task whose descriptor is ready. The caller holds the lock.
func (p *poller) harvest() {
	atomic.AddUint64(&p.pulse.Harvests, 1)
	for more := len(p.watched) > 0; more; {
		ready := sys.Ready(p.pulse.Epoll, p.events[:])
		for _, event := range ready {
			if t := p.remove(event.Fd); t != nil {
				t.Wake()
			}
		}
		more = len(ready) == len(p.events)
	}
}

func (p *poller) close() {
	p.mu.Lock()
	file := p.file
	clear(p.watched)
	p.mu.Unlock()
	if file != nil {
		file.Close()
		p.running.Wait()
	}
}
