package verbs

import (
	"maps"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
)

// watchEvents has Go's poller wait for the device's asynchronous events.
func (d *device) watchEvents() error {
	fd, err := unix.FcntlInt(uintptr(d.context.AsyncFD), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	d.events = os.NewFile(uintptr(fd), d.name)
	raw, _ := d.events.SyscallConn()
	d.running.Go(func() {
		_ = raw.Read(func(uintptr) bool {
			for e, ok := d.context.NextEvent(); ok; e, ok = d.context.NextEvent() {
				d.hear(e)
			}
			return false
		})
	})
	return nil
}

// hear acts on an event. It must not wait for a queue pair's end, which may wait for the next.
func (d *device) hear(e ibv.Event) {
	switch e.Kind {
	case ibv.EventPortError:
		d.strike(d.portDown(e.Port), func(q *queuePair) bool { return q.port == e.Port })
	case ibv.EventQPFatal, ibv.EventQPRequest, ibv.EventQPAccess:
		d.strike(found("rdma-transfer-failed", "%s reports: %v", d.label(), e), func(q *queuePair) bool { return q.number == e.QP })
	case ibv.EventDeviceFatal, ibv.EventCQError, ibv.EventSRQError:
		d.fail(e.String())
	case ibv.EventQPLastReceive:
		if in := d.inlet(e.QP); in != nil {
			select {
			case in.emptied <- struct{}{}:
			default:
			}
		}
	case ibv.EventPortActive, ibv.EventGIDChange:
		for _, p := range d.node.everyPeer() {
			p.retry(true)
		}
	}
}

// fail takes the device out of use for good.
func (d *device) fail(reason string) {
	cause := found("rdma-device-failed", "%s reports: %s", d.label(), reason)
	if d.broken.CompareAndSwap(nil, &cause) {
		d.strike(cause, func(*queuePair) bool { return true })
	}
}

// strike ends the device's pipes and inlets that are hit.
func (d *device) strike(cause diag.Finding, hit func(*queuePair) bool) {
	d.mu.Lock()
	pipes, inlets := slices.Collect(maps.Values(d.pipes)), slices.Collect(maps.Values(d.inlets))
	d.mu.Unlock()
	for _, s := range pipes {
		if hit(s.queuePair) {
			s.peer.mu.Lock()
			s.fail(cause)
			s.peer.mu.Unlock()
		}
	}
	for _, in := range inlets {
		if hit(in.queuePair) {
			in.peer.mu.Lock()
			in.peer.spawn(func() { in.drop(cause) })
			in.peer.mu.Unlock()
		}
	}
}
