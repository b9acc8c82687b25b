package conformance

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

const (
	efaPiece      = 32 << 10
	efaBatch      = 2 * (efaHeaderSize + efaPiece) // the packets of one system call
	efaWindow     = 8 * efaPiece
	efaHeaderSize = int(unsafe.Sizeof(efaHeader{}))
	efaSocket     = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
)

// An efaHeader describes one piece of an operation, and comes back as its answer.
type efaHeader struct {
	from, id, key, address        uint64
	size, offset, length, carried int
	verb                          ofi.Verb
	status                        efaStatus
}

// bytes is safe since a header has no pointers, and both ends are one program.
func (h *efaHeader) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(h)), efaHeaderSize) }

type efaPacket struct {
	efaHeader
	link *efaLink
	data []byte
}

// An efaLink is a socket with one endpoint's operations on another, and their answers.
type efaLink struct {
	fd            int
	armed, closed bool
	out           [][]byte

	// The side that dialled. Each verb has a window, so that one that waits holds up no other.
	operations map[uint64]*efaOperation
	ready      [ofi.Write + 1][]*efaOperation
	unanswered [ofi.Write + 1]int
	newest     uint64

	// The side that accepted.
	partial map[uint64]efaPacket
}

// An efaSockets is an endpoint's sockets. A goroutine plays the device. A Poll
// takes its turns too, which saves waiting for that goroutine.
type efaSockets struct {
	listener, epoll int
	running         sync.WaitGroup
	links           map[int32]*efaLink
	serving         *efaLink
	in              []byte
}

// address keeps the fabrics apart, since they share no protocol.
func (e *efaEndpoint) address(id uint64) *unix.SockaddrUnix {
	return &unix.SockaddrUnix{Name: fmt.Sprintf("@yonder-test-%s-%x", e.info.Fabric, id)}
}

func (e *efaEndpoint) openSockets() (err error) {
	if e.listener, err = unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|efaSocket, 0); err != nil {
		return err
	}
	e.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err = cmp.Or(err, unix.Bind(e.listener, e.address(e.id)), unix.Listen(e.listener, 4096)); err != nil {
		unix.Close(e.listener)
		unix.Close(e.epoll)
		return err
	}
	e.links = map[int32]*efaLink{}
	e.in = make([]byte, efaBatch)
	if !e.provider.Isolated {
		e.watch(unix.EPOLL_CTL_ADD, e.listener, unix.EPOLLET)
		e.running.Go(e.run)
	}
	return nil
}

// run waits on a thread of its own, since Go's poller is a millisecond late while any goroutine spins.
func (e *efaEndpoint) run() {
	ready := []unix.PollFd{{Fd: int32(e.epoll), Events: unix.POLLIN}}
	for shut := false; !shut; {
		_, _ = unix.Poll(ready, -1)
		e.mu.Lock()
		shut = e.shut
		if !shut {
			e.turn()
		}
		e.mu.Unlock()
	}
}

// closeSockets is called without the lock, once the endpoint is shut.
func (e *efaEndpoint) closeSockets() {
	_ = unix.Shutdown(e.listener, unix.SHUT_RDWR) // This wakes the device.
	e.running.Wait()
	unix.Close(e.listener)
	unix.Close(e.epoll)
}

func (e *efaEndpoint) watch(op, fd int, also uint32) {
	_ = unix.EpollCtl(e.epoll, op, fd, &unix.EpollEvent{Events: unix.EPOLLIN | also, Fd: int32(fd)})
}

func (e *efaEndpoint) add(l *efaLink) *efaLink {
	e.links[int32(l.fd)] = l
	e.watch(unix.EPOLL_CTL_ADD, l.fd, 0)
	return l
}

func (e *efaEndpoint) dial(id uint64) *efaLink {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|efaSocket, 0)
	if err != nil || unix.Connect(fd, e.address(id)) != nil {
		unix.Close(fd)
		return nil
	}
	return e.add(&efaLink{fd: fd, operations: map[uint64]*efaOperation{}})
}

func (e *efaEndpoint) accept() {
	for {
		fd, _, err := unix.Accept4(e.listener, efaSocket)
		if err != nil {
			return
		}
		e.add(&efaLink{fd: fd, partial: map[uint64]efaPacket{}})
	}
}

func (e *efaEndpoint) drop(l *efaLink) {
	if l.closed {
		return
	}
	l.closed = true
	delete(e.links, int32(l.fd))
	e.watch(unix.EPOLL_CTL_DEL, l.fd, 0) // A child may hold the socket open until its exec.
	unix.Close(l.fd)
	for _, f := range l.operations {
		f.status = efaGone
		e.finish(f)
	}
}

// turn serves each socket that is ready once.
func (e *efaEndpoint) turn() {
	var events [16]unix.EpollEvent
	n, _ := unix.EpollWait(e.epoll, events[:], 0)
	for _, event := range events[:max(n, 0)] {
		e.serving = e.links[event.Fd]
		if e.serving == nil {
			e.accept()
			continue
		}
		if event.Events != unix.EPOLLOUT {
			e.read(e.serving)
		}
		if !e.serving.closed {
			e.fill(e.serving)
			e.flush(e.serving)
		}
	}
	e.serving = nil
}

func (e *efaEndpoint) read(l *efaLink) {
	n, _ := unix.Read(l.fd, e.in) // After a reset there is still what came before it, and then the end.
	if n == 0 {
		e.drop(l)
	}
	for b := e.in[:max(n, 0)]; len(b) > 0; {
		p := efaPacket{link: l}
		b = b[copy(p.bytes(), b):]
		p.data, b = b[:p.carried], b[p.carried:]
		if l.operations != nil {
			e.answered(p)
		} else {
			e.serve(p)
		}
	}
}

// addPacket adds a packet that carries n bytes to what the link has to send.
func (e *efaEndpoint) addPacket(l *efaLink, n int) (head, data []byte) {
	if len(l.out) == 0 || len(l.out[len(l.out)-1])+efaHeaderSize+n > efaBatch {
		if len(e.spare) == 0 {
			e.spare = append(e.spare, make([]byte, 0, efaBatch))
		}
		last := len(e.spare) - 1
		l.out = append(l.out, e.spare[last])
		e.spare = e.spare[:last]
	}
	batch := &l.out[len(l.out)-1]
	at := len(*batch)
	*batch = (*batch)[:at+efaHeaderSize+n]
	return (*batch)[at:][:efaHeaderSize], (*batch)[at+efaHeaderSize:]
}

// wake asks for a turn for the link.
func (e *efaEndpoint) wake(l *efaLink) {
	if l != e.serving && !l.closed {
		e.arm(l, true)
	}
}

func (e *efaEndpoint) arm(l *efaLink, on bool) {
	if on && !l.armed {
		e.watch(unix.EPOLL_CTL_MOD, l.fd, unix.EPOLLOUT)
	} else if !on && l.armed {
		e.watch(unix.EPOLL_CTL_MOD, l.fd, 0)
	}
	l.armed = on
}

func (e *efaEndpoint) flush(l *efaLink) {
	for len(l.out) > 0 {
		if err := unix.Send(l.fd, l.out[0], unix.MSG_NOSIGNAL); err != nil && err != unix.EPIPE {
			break
		}
		e.spare = append(e.spare, l.out[0][:0])
		l.out = slices.Delete(l.out, 0, 1)
	}
	e.arm(l, len(l.out) > 0)
}
