package verbs

import (
	"cmp"
	"errors"
	"math/bits"
	"os"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// Vendors, as devices name them.
const (
	amazon    = 0x1d0f
	softRoCE  = 0xffffff
	softIWARP = 0x626d74
)

// A device's buffers are usualBuffers, or a quarter of the limit on pinned
// memory, or as few as leastBuffers if that is all that there is.
const (
	usualBuffers   = 8 << 20
	crampedBuffers = 256 << 10 // with no more than these, TCP may be faster
	leastBuffers   = 16 << 10
)

// A device is an open adapter, with the queues and buffers that all peers share.
type device struct {
	host.Adapter
	node            *node
	name, hostName  string
	context         *ibv.Context
	attr            *ibv.DeviceAttr
	iwarp, software bool
	broken          atomic.Pointer[diag.Finding]
	setback         atomic.Pointer[setback]
	events          *os.File
	running         sync.WaitGroup

	equipping sync.Mutex
	equipment
	poller

	mu     sync.Mutex
	pipes  map[uint32]*pipe  // by id
	inlets map[uint32]*inlet // by the number of their queue pair
	locals map[*region.Region]*local
	stock
}

// equipment is made for the device's first pipe or inlet.
type equipment struct {
	pd       *ibv.PD
	register func([]byte, ibv.Access) (*ibv.MR, error)
	channel  *ibv.Channel
	cq       *ibv.CQ
	srq      *ibv.SRQ // nil if the device has none

	memory               []byte
	pad, inbox, bouncing buffer
	slot, window         int
	cramped              *diag.Finding
}

// A buffer is registered memory of the device's own.
type buffer struct {
	*ibv.MR
	bytes []byte
}

// open returns the node's device for an entry. The caller holds looking.
func (n *node) open(entry *ibv.Device) (*device, error) {
	if n.closed {
		return nil, errs.ErrClosed
	}
	if i := slices.IndexFunc(n.devices, func(d *device) bool { return d.name == entry.Name() }); i >= 0 {
		return n.devices[i], nil
	}
	context, err := entry.Open()
	if err != nil {
		return nil, err
	}
	d := &device{
		Adapter: host.This.Adapter(entry.Name()), node: n, name: entry.Name(), hostName: host.This.Name(), context: context, iwarp: entry.Transport == ibv.TransportIWARP,
		pipes: map[uint32]*pipe{}, inlets: map[uint32]*inlet{}, locals: map[*region.Region]*local{},
	}
	if d.attr, err = context.Query(); err == nil {
		d.software = d.Virtual || d.attr.Vendor == softRoCE || d.attr.Vendor == softIWARP
		err = d.watchEvents()
	}
	if err != nil {
		context.Close()
		return nil, err
	}
	n.devices = append(n.devices, d)
	return d, nil
}

// sink returns the rights of memory that reads go into. On iWARP their replies are writes.
func (d *device) sink() ibv.Access {
	if d.iwarp {
		return ibv.LocalWrite | ibv.RemoteWrite
	}
	return ibv.LocalWrite
}

// equip makes the equipment if there is none, with smaller buffers until they can be pinned.
func (d *device) equip() error {
	d.equipping.Lock()
	defer d.equipping.Unlock()
	if d.pd != nil {
		return nil
	}
	size := usualBuffers
	limit, _, limited := host.This.Memlock()
	if limited {
		size = min(size, 1<<(bits.Len64(uint64(max(limit/4, 2*leastBuffers)))-1))
	}
	for ; ; size /= 2 {
		err := d.equipWith(size)
		if err == nil {
			break
		}
		d.equipment.close(0)
		if size == leastBuffers || !errors.Is(err, unix.ENOMEM) {
			return d.explain(err)
		}
	}
	if size <= crampedBuffers {
		d.cramped = new(found("memlock-limit", "the process may pin %d KiB, which leaves %s with %d KiB of buffers in place of %d", limit>>10, d.label(), size>>10, usualBuffers>>10))
	}
	d.startPolling()
	return nil
}

func (d *device) equipWith(size int) (err error) {
	d.slot = min(max(size/256, min(size/8, 8<<10)), 32<<10)
	receives := size / 2 / d.slot
	if d.attr.MaxSRQ > 0 {
		receives = min(receives, int(d.attr.MaxSRQWR))
		// An acknowledgement takes a slot too, and iWARP ends a connection that finds none.
		d.window = max(receives/4, 2)
	}
	completions := min(max(size/512, 128), int(d.attr.MaxCQE))
	if d.pd, err = d.context.NewPD(); err != nil {
		return err
	}
	d.register = d.pd.Register
	if d.channel, err = d.context.NewChannel(); err != nil {
		return err
	}
	// Software iWARP's library takes a queue that is mapped at 576 KiB for a failure. This one is first, and covers that place.
	if d.cq, err = d.context.NewCQ(max(completions, 32<<10*cost(d.attr.Vendor == softIWARP)), d.channel); err != nil {
		return err
	}
	if d.memory, err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS); err != nil {
		return os.NewSyscallError("mmap", err)
	}
	pin := func(b []byte, a ibv.Access) buffer {
		mr, failure := d.register(b, a)
		err = cmp.Or(err, failure)
		return buffer{mr, b}
	}
	d.inbox = pin(d.memory[:size/2], ibv.LocalWrite)
	d.bouncing = pin(d.memory[size/2:size-wire.PadSize], d.sink())
	d.pad = pin(d.memory[size-wire.PadSize:], ibv.LocalWrite|ibv.RemoteRead|ibv.RemoteWrite)
	d.mu.Lock()
	d.stock = newStock(completions-receives, len(d.bouncing.bytes)/d.slot, d.slot)
	d.mu.Unlock()
	if err != nil || d.window == 0 {
		return err
	}
	if d.srq, err = d.pd.NewSRQ(receives); err != nil {
		return err
	}
	return d.stockReceives(receives)
}

// close frees what there is. The completion queue has had that many events.
func (e *equipment) close(events uint32) {
	if e.srq != nil {
		e.srq.Close()
	}
	for _, b := range []buffer{e.pad, e.inbox, e.bouncing} {
		if b.MR != nil {
			b.Close()
		}
	}
	if e.memory != nil {
		_ = unix.Munmap(e.memory)
	}
	if e.cq != nil {
		e.cq.Close(events)
	}
	if e.channel != nil {
		e.channel.Close()
	}
	if e.pd != nil {
		e.pd.Close()
	}
	*e = equipment{}
}

// unequip follows the end of the device's pipes and regions. It cannot be equipped again.
func (d *device) unequip() {
	d.stopPolling()
	d.equipment.close(d.taken)
}

func (d *device) close() {
	d.events.Close()
	d.running.Wait()
	d.unequip()
	d.context.Close()
}
