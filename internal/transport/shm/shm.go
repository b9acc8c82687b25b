// Package shm reaches peers on the same host through shared memory.
//
// Allocated regions are mapped by the peer, which then loads and stores
// directly. Everything else goes through the owner's engine, over rings, and so
// needs no right to read another process's memory. Descriptors travel over an
// abstract Unix socket, and nothing has a name in a file system.
package shm

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/sanitize"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// Transport is shared memory.
var Transport = transport.Transport{Name: "shm", ID: "shm", Confidential: true, Connect: connect}

const (
	streams = 2 * transport.Lanes
	// ringCopies counts the copy into a ring and the copy out of it.
	ringCopies = 2
	backlog    = 16
)

// An offer tells the dialer where the listener's Unix socket is.
type offer struct {
	host.Identity
	Socket string `json:"socket"`
}

func connect(ctx context.Context, m transport.Negotiation) (*transport.Conn, error) {
	connectEnd := accept
	if m.IsDialer() {
		connectEnd = dial
	}
	fds, err := connectEnd(ctx, m)
	if err != nil {
		closeAll(fds)
		return nil, err
	}
	conn := &transport.Conn{Copies: ringCopies, Shortcut: newMapper(fds[0])}
	conn.Streams, err = openStreams(fds[1], fds[2:], m.IsDialer())
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// dial returns the Unix socket, the rings' memfd and a wake socket for each stream, in that order.
// It makes them, and sends the peer its copies. With an error it returns those that the caller must close.
func dial(ctx context.Context, m transport.Negotiation) (fds []int, err error) {
	reply, err := m.Swap(ctx, nil)
	if err != nil {
		return nil, err
	}
	var o offer
	if err := json.Unmarshal(reply, &o); err != nil {
		return nil, err
	}
	here := host.This.Identity()
	if knownToDiffer(here.Boot, o.Boot) {
		return nil, diag.Finding{ID: diag.ShmOtherHost, Evidence: "the peer runs on another host", Fix: "none is needed: memory is shared only within a host"}
	}
	socket, err := newSocket()
	if err != nil {
		return nil, err
	}
	fds = append(fds, socket)
	err = os.NewSyscallError("connect", unix.Connect(socket, &unix.SockaddrUnix{Name: "@yonder-" + o.Socket}))
	if err == nil && knownToDiffer(here.Network, o.Network) {
		// In another namespace the name belongs to some other process, which could relay the secret.
		err = errors.New("something else holds its name here")
	}
	if err != nil {
		return fds, diag.Finding{
			ID:       diag.ShmUnreachable,
			Evidence: fmt.Sprintf("the peer's local socket cannot be reached (%v); its network namespace is %s and this one is %s", err, sanitize.Text(o.Network), here.Network),
			Fix:      "run both in one network namespace: one pod, or docker run --network container:NAME",
		}
	}

	file, err := memory.NewShared(segmentSize)
	if err != nil {
		return fds, err
	}
	defer file.Close()
	segment, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return fds, os.NewSyscallError("fcntl", err)
	}
	fds = append(fds, segment)
	forPeer := []int{segment}
	defer func() { closeAll(forPeer[1:]) }()
	for range streams {
		pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
		if err != nil {
			return fds, os.NewSyscallError("socketpair", err)
		}
		fds = append(fds, pair[0])
		forPeer = append(forPeer, pair[1])
	}
	if err := send(socket, m.Secret("shm"), forPeer...); err != nil {
		return fds, err
	}
	_, err = m.Swap(ctx, nil)
	return fds, err
}

// accept returns the same descriptors as dial, which it receives from the peer.
func accept(ctx context.Context, m transport.Negotiation) ([]int, error) {
	listener, err := newSocket()
	if err != nil {
		return nil, err
	}
	defer unix.Close(listener)
	o := offer{host.This.Identity(), rand.Text()}
	if err := unix.Bind(listener, &unix.SockaddrUnix{Name: "@yonder-" + o.Socket}); err != nil {
		return nil, os.NewSyscallError("bind", err)
	}
	if err := unix.Listen(listener, backlog); err != nil {
		return nil, os.NewSyscallError("listen", err)
	}
	text, _ := json.Marshal(o)
	if _, err := m.Swap(ctx, text); err != nil {
		return nil, err
	}
	if _, err := m.Swap(ctx, nil); err != nil {
		return nil, err
	}
	// By now the peer has connected and sent its secret. Any other local process may have connected too.
	for range backlog + 1 {
		socket, _, err := unix.Accept4(listener, unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK)
		if err != nil {
			return nil, os.NewSyscallError("accept", err)
		}
		secret, fds, _ := receive(socket)
		fds = append([]int{socket}, fds...)
		if subtle.ConstantTimeCompare(secret, m.Secret("shm")) != 1 {
			closeAll(fds)
			continue
		}
		if len(fds) != 2+streams {
			return fds, errNoDescriptor
		}
		return fds, nil
	}
	return nil, errors.New("other processes filled the local socket's backlog before the peer connected")
}

// knownToDiffer compares two parts of a host.Identity, where "" means unknown.
func knownToDiffer(a, b string) bool { return a != "" && b != "" && a != b }
