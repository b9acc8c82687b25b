package verbs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/sys/ibv"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A Device is what an adapter says of itself, and what its ports have been seen to do.
type Device struct {
	Name     string `json:"name"`
	Driver   string `json:"driver"`
	Firmware string `json:"firmware"`
	Software bool   `json:"software"`
	NUMA     int    `json:"numa"` // or -1
	// Atomics is "none", "device" if they hold only within it, or "global".
	Atomics        string `json:"atomics"`
	OnDemandPaging bool   `json:"on_demand_paging"`
	SharedReceive  bool   `json:"shared_receive"`
	Ports          []Port `json:"ports"`
}

// Survey describes the devices that the choices allow, tries each port, and says why others could not be opened.
func Survey(choices []transport.Choice) (devices []Device, refusals []diag.Finding) {
	n := newNode(&transport.Node{Regions: new(region.Table), Workers: progress.NewPool(0), Log: slog.New(slog.DiscardHandler), Timeout: 10 * time.Second, Devices: choices})
	defer n.Workers.Close()
	defer n.close()
	n.looking.Lock()
	open, refusals := n.look()
	n.looking.Unlock()
	for _, d := range open {
		device := Device{
			Name: d.name, Driver: cmp.Or(map[uint32]string{softRoCE: "rxe", softIWARP: "siw"}[d.attr.Vendor], d.Driver), Firmware: d.attr.Firmware(),
			Software: d.software, NUMA: d.NUMA, Atomics: map[int32]string{ibv.AtomicNone: "none", ibv.AtomicHCA: "device", ibv.AtomicGlobal: "global"}[d.attr.Atomics],
			OnDemandPaging: d.pagesOnDemand(0), SharedReceive: d.attr.MaxSRQ > 0, Ports: []Port{},
		}
		for _, port := range d.ports() {
			if c, allowed := n.choice(d, port.Number); allowed {
				if err := d.try(&port, c); err != nil {
					port.Refusal = new(diag.Of(err))
				}
				device.Ports = append(device.Ports, port)
			}
		}
		devices = append(devices, device)
		d.unequip() // Under a low limit, the next device needs what this one has pinned.
	}
	return devices, refusals
}

// try does each operation through the port and back, and checks the bytes.
func (d *device) try(port *Port, c transport.Choice) error {
	n := d.node
	here, err := d.endpoints(*port, c)
	if err != nil {
		return err
	}
	loop, err := n.newLoop(here)
	if err != nil {
		return err
	}
	defer loop.Close()
	if loop.trySend() {
		port.Passed = append(port.Passed, "send")
	}
	word := new(uint64)
	r, err := n.Regions.Add(region.NewID(), memory.Borrow(wire.WordBytes(word)), access.All)
	if err != nil {
		return err
	}
	defer r.Close()
	r.Arbitrate(&arbiter{device: d})
	l, err := loop.attach(r.ID, nil)
	if err != nil {
		return err
	}
	for _, step := range []struct {
		name           string
		kind           wire.Kind
		give, got, now uint64
	}{{"write", wire.Write, 7, 0, 7}, {"read", wire.Read, 0, 7, 7}, {"atomic", wire.Add | wire.Fetch, 2, 7, 9}} {
		if step.kind.IsAtomic() && d.attr.Atomics == ibv.AtomicNone {
			continue
		}
		e, got := spareErrands.Get().(*errand), uint64(0)
		e.Kind, e.Size, e.Offs, e.Data = step.kind, 8, append(e.Offs, 0), append(e.Data, wire.WordBytes(&step.give)...)
		if step.kind != wire.Write {
			e.Bufs = append(e.Bufs, wire.WordBytes(&got))
		}
		l.run(e)
		if err = e.Err; err == nil && (got != step.got || atomic.LoadUint64(word) != step.now) {
			err = errors.New("a " + step.name + " completed with the wrong bytes")
		}
		e.free()
		if err != nil {
			return err
		}
		port.Passed = append(port.Passed, step.name)
	}
	return nil
}

// trySend reports whether a message through a loop's pipe arrives.
func (p *peer) trySend() bool {
	const text = "there and back"
	var arrived atomic.Bool
	p.Start(func(msg []byte) { arrived.Store(bytes.Equal(msg, []byte(text))) })
	msg := transport.NewMessage(len(text))
	copy(msg.Bytes, text)
	p.Send(msg)
	ctx, cancel := p.trialContext(context.Background())
	defer cancel()
	return await(ctx, p.pollAll, arrived.Load) && p.here[0].device.srq != nil
}
