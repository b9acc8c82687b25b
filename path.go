package yonder

import (
	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
)

// Access is a set of classes of operation.
type Access = access.Set

// The classes of operation.
const (
	Read   Access = access.Read   // reads and Load
	Write  Access = access.Write  // writes
	Atomic Access = access.Atomic // the atomics that change a word
)

// A Rung says who does the work of an operation.
type Rung = diag.Rung

// The rungs, best first.
const (
	Direct   Rung = diag.Direct   // this CPU loads and stores in a shared mapping
	Native   Rung = diag.Native   // a NIC moves it, and the owner's CPU is idle
	Emulated Rung = diag.Emulated // the owner's engine performs it
)

// A Path is a snapshot of how operations reach one remote region. String explains
// it, Rung(Access) gives the lowest rung of some classes, and it encodes as JSON. Its fields are:
//
//	Region, Peer        string     the region's name, if it was found by one, and the address
//	Transport, Device   string
//	Software, Encrypted bool       the device is the kernel's emulation; the data is encrypted and authenticated
//	Read, Write, Atomic Rung
//	Copies              int        of a large payload, in user space at both ends
//	Stripes             int        the connections or rails that carry large transfers
//	Medium, Domain      string     what holds the region, and its persistence domain
//	Persist             string     the method, or "none"
//	GPU, LocalGPU       string     the way to a GPU at each end
//	Storage             string     the way to a local file, from PathWith
//	Refusals            []Refusal  the better paths that were not taken
type Path = diag.Path

// A Refusal has an embedded [Finding], and in the string Path the transport, the rung or the method that it rules out.
type Refusal = diag.Refusal

// A Finding is a cause, in three strings: a stable ID, the Evidence for it, and a Fix. It is also an error.
type Finding = diag.Finding
