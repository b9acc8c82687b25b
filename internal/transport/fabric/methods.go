package fabric

import (
	"cmp"
	"fmt"
	"os"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/sanitize"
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

const readWrite = access.Read | access.Write

var (
	allClasses = [...]access.Set{access.Read, access.Write, access.Atomic}
	// classes are those that a pipe can carry.
	classes = [...]access.Set{access.Read, access.Write}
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
func (m methods) using(some ...method) (a access.Set) {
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
func (m methods) rights(s side, a access.Set) (rights uint64) {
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
		} else if (class == access.Read) == (s == owner) {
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
	o.Refusals = map[access.Set]diag.Finding{}
	if h.intrudes {
		o.Kernel = cmp.Or(h.node.Machine.Kernel(), "unknown")
	}
	switch {
	case h.isEFA():
		h.askEFA()
	case h.native && h.hasRMA():
		o.RMA, o.Native = readWrite, readWrite
		o.Refusals[access.Atomic] = found("fabric-atomics", "the atomics of %s hold only among themselves, and not against a CPU's", h.label())
	default:
		if h.hasRMA() {
			o.RMA = readWrite
		}
		if h.dreadsReads() {
			o.RMA &^= access.Read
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
	o.Refusals[access.Atomic] = found("nic-no-atomics", "%s has no atomics", h.label())
	for class, ask := range map[access.Set]struct {
		emulated ofi.Option
		right    uint64
	}{access.Read: {ofi.EmulatedRead, ofi.RemoteRead}, access.Write: {ofi.EmulatedWrite, ofi.RemoteWrite}} {
		lacks := found("efa-no-rdma-"+class.String(), "%s cannot %v remote memory", h.label(), class)
		if setting := os.Getenv("FI_EFA_USE_DEVICE_RDMA"); setting != "" {
			lacks.Evidence += fmt.Sprintf(", or is kept from it by FI_EFA_USE_DEVICE_RDMA=%s", sanitize.Text(setting))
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
