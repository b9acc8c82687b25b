// Package facts is the one model of what is known about some hosts and a failure on them.
//
// Each fact keeps the line that showed it. A zero value means "not shown", which is
// never the same as "absent": only a Listing can say that something is not there.
package facts

import (
	"net/netip"
	"syscall"
)

// A Quote is a line of evidence, or "" for none.
type Quote string

// A Value is a fact with the line that showed it, if any did.
type Value[T comparable] struct {
	Is    T
	Quote Quote
}

// Shown reports whether the value is known.
func (v Value[T]) Shown() bool { return v.Quote != "" }

// Facts are all that one text or one machine has told.
type Facts struct {
	Hosts []*Host
	// Signs has the first line that showed each.
	Signs    map[Sign]Quote
	Failures []Failure
	// Settings are variables, options and small files, by the names below.
	Settings map[Setting]Value[string]
	Limits   []Limit
	// Wanted are the devices that a program was told to use, as DEVICE or DEVICE:PORT.
	Wanted  []Value[string]
	Targets []Value[netip.Addr] // that commands were given
	GIDUses []GIDUse
	// MTUs are those that queue pairs were given.
	MTUs []Value[int]
	// Largest is the most memory, of a GPU or of the host, that was asked for at once.
	Largest Value[int64]
}

// A Setting names one of the Settings.
type Setting string

// The settings.
const (
	Instance    Setting = "instance"     // its type on EC2
	Group       Setting = "group"        // its security group
	PtraceScope Setting = "ptrace_scope" // Yama's
	ForceCompat Setting = "force_compat" // cuFile's
	P2PDMA      Setting = "p2pdma"       // cuFile's
	GDSNVMe     Setting = "gds_nvme"     // "supported" or not, as gdscheck has it
	File        Setting = "file"         // the path that a program works on
	Persist     Setting = "persist"      // Yonder's method for that file
	Missing     Setting = "module"       // one that would not load
	PeerModule  Setting = "peer_module"  // the one for GPU memory that the text speaks of
	Unloadable  Setting = "driver"       // a plug-in of libibverbs that would not load
	Mismatch    Setting = "mismatch"     // what libfabric found wrong with the hints
	Faulting    Setting = "faulting"     // the PCI address that the IOMMU refused
	DAXDevice   Setting = "dax"          // one that is in use as ordinary memory
)

// A Call is a kind of request to an RDMA stack.
type Call string

// The calls.
const (
	Register       Call = "register"
	RegisterDMABuf Call = "register dma-buf"
	CreateCQ       Call = "create cq"
	CreateQP       Call = "create qp" // or a shared receive queue
	ModifyQP       Call = "modify qp" // or make an address handle
	ListDevices    Call = "list devices"
	OpenDevice     Call = "open device"
	OpenCM         Call = "open rdma_cm"
	ResolveAddress Call = "resolve address"
	CrossMemory    Call = "process_vm_readv"
	SharedMemory   Call = "shared memory"
	Fork           Call = "fork"
)

// A Failure is of one call. What its line does not say is zero.
type Failure struct {
	Call    Call
	Errno   syscall.Errno
	Address uint64
	Bytes   int64
	// The remote rights that a registration asked for.
	Read, Write bool
	Quote       Quote
}

// A Limit is on locked memory.
type Limit struct {
	Bytes int64 // or Unlimited
	// OfProcess says that it is the failing process's own, and not a shell's.
	OfProcess bool
	Quote     Quote
}

// Unlimited is a limit that there is not.
const Unlimited = 1<<63 - 1

// A GIDUse is a queue pair's choice of address. Either part may be missing.
type GIDUse struct {
	Index   int // or -1
	Address netip.Addr
	Quote   Quote
}

// MaxEach limits every list here. What comes later is dropped.
const MaxEach = 512

// Add appends to a list that has room.
func Add[T any](list *[]T, item T) {
	if len(*list) < MaxEach {
		*list = append(*list, item)
	}
}
