package fabric

import (
	"cmp"
	"fmt"
	"os"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A method is how the bytes of a read, or of a write, travel.
type method uint8

const (
	byEngine method = iota
	byDevice        // the caller's RMA, in which the owner takes no part
	byOwner         // the owner's RMA: a write for a read, and a read for a write
	byChunks        // messages that are sent from where the bytes lie
)

const readWrite = diag.Read | diag.Write

var (
	allClasses = [...]diag.Access{diag.Read, diag.Write, diag.Atomic}
	// classes are those that a pipe can carry.
	classes = [...]diag.Access{diag.Read, diag.Write}
)

// methods has one for each of the classes.
type methods [readWrite]method

// agreedMethods comes to the same at both ends.
func agreedMethods(a, b wire.FabricPort) (m methods) {
	for _, class := range classes {
		switch {
		case a.Kernel != "" && a.Kernel == b.Kernel:
		case a.Native&b.Native&class != 0:
			m[class] = byDevice
		case a.RMA&b.RMA&^class != 0:
			m[class] = byOwner
		case a.Chunks && b.Chunks:
			m[class] = byChunks
		}
	}
	return m
}

// using returns the classes that take one of some methods.
func (m methods) using(some ...method) (a diag.Access) {
	for _, class := range classes {
		for _, one := range some {
			if m[class] == one {
				a |= class
			}
		}
	}
	return a
}

// A side is the caller's of an operation, or the owner's.
type side bool

const caller, owner side = false, true

// rights returns those that a side's memory must be registered with, for some classes.
func (m methods) rights(s side, a diag.Access) (rights uint64) {
	table := [...]struct{ source, sink uint64 }{
		byDevice: {ofi.LocalWrite, ofi.LocalRead},
		byOwner:  {ofi.RemoteRead, ofi.RemoteWrite},
		byChunks: {ofi.LocalSend, 0},
	}
	if s == owner {
		table[byDevice], table[byOwner] = table[byOwner], table[byDevice]
	}
	for _, class := range classes {
		if need := table[m[class]]; a&class == 0 {
			continue
		} else if (class == diag.Read) == (s == owner) {
			rights |= need.source
		} else {
			rights |= need.sink
		}
	}
	return rights
}

// learnAbilities fills in the offer.
func (h *hub) learnAbilities() {
	o := &h.offer
	o.Refusals = map[diag.Access]diag.Finding{}
	if h.intrudes {
		o.Kernel = cmp.Or(h.node.Machine.Kernel(), "unknown")
	}
	switch {
	case h.isEFA():
		h.askEFA()
	case h.native && h.hasRMA():
		o.RMA, o.Native = readWrite, readWrite
		o.Refusals[diag.Atomic] = found("fabric-atomics", "the atomics of %s hold only among themselves, and not against a CPU's", h.label())
	default:
		if h.hasRMA() {
			o.RMA = readWrite
		}
		if h.dreadsReads() {
			o.RMA &^= diag.Read
		}
		for _, class := range allClasses {
			o.Refusals[class] = found("fabric-emulates", "libfabric's provider %s has no device that reads and writes memory for it", h.name)
		}
	}
	o.Chunks = h.rails[0].info.MaxVectors >= 2
}

// askEFA takes only the device's RMA. The library's emulation copies twice, and is the slower.
func (h *hub) askEFA() {
	o := &h.offer
	o.Refusals[diag.Atomic] = found("nic-no-atomics", "%s has no atomics", h.label())
	for class, ask := range map[diag.Access]struct {
		emulated ofi.Option
		right    uint64
	}{diag.Read: {ofi.EmulatedRead, ofi.RemoteRead}, diag.Write: {ofi.EmulatedWrite, ofi.RemoteWrite}} {
		lacks := found("efa-no-rdma-"+class.String(), "%s cannot %v remote memory", h.label(), class)
		if setting := os.Getenv("FI_EFA_USE_DEVICE_RDMA"); setting != "" {
			lacks.Evidence += fmt.Sprintf(", or is kept from it by FI_EFA_USE_DEVICE_RDMA=%s", diag.Text(setting))
		}
		var emulated uint64
		var err error
		if h.name != efaDirect {
			emulated, err = h.port.Option(ask.emulated)
		} else if !h.hasRMA() {
			lacks.Evidence, lacks.Fix = h.label()+" has no RMA on a device that lacks either read or write", "use the provider efa, which has what the device can do"
		} else if !h.port.scope.accepts(ask.right) {
			emulated = 1
		}
		switch {
		case err != nil:
			o.Refusals[class] = found("efa-rdma-unknown", "libfabric %s does not say whether %s would do RDMA or emulate it", h.library.Version(), h.label())
		case emulated != 0 || !h.hasRMA():
			o.Refusals[class] = lacks
		default:
			o.Native |= class
		}
	}
	o.RMA = o.Native
}
