package conformance

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

// An efaProfile is a kind of instance, and the libfabric on it.
type efaProfile struct {
	Devices     int
	Read, Write bool   // what the devices do by themselves
	Version     string // "" is "2.6"
	BindsKeys   bool   // MREndpoint, which EFA does not ask for, but other providers do
	// The endpoints of each device, and the bytes that are registered with all of them. 0 is no limit.
	MaxEndpoints, MaxPinned int
	Isolated                bool // as behind a security group that does not admit itself
}

var (
	efaC5n = efaProfile{Devices: 1}
	efaP4d = efaProfile{Devices: 4, Read: true}
	efaP5  = efaProfile{Devices: 3, Read: true, Write: true}
)

var efaDomains = [...]string{"rdmap16s27-rdm", "rdmap32s27-rdm", "rdmap144s27-rdm", "rdmap160s27-rdm"}

// efaCounts are those of this process. An operation counts in the process that posted it, except in fatal.
var efaCounts struct {
	devices                  [len(efaDomains)]efaTraffic
	endpoints, registrations atomic.Int64 // that are live
	twice, reordered         atomic.Int64
	// fatal is what would have ended this process, since the library does it and not the
	// device: a read or a write that it refuses, and a copy that faults.
	fatal atomic.Int64
}

// efaTraffic is the bytes of operations that have ended well.
type efaTraffic struct{ read, written, emulatedRead, emulatedWritten, sent atomic.Int64 }

const (
	efaDirect        = "efa-direct"
	efaDirectMessage = 8 << 10
	efaMessageCaps   = ofi.Messages | ofi.LocalSend | ofi.LocalRecv
	efaRMACaps       = ofi.RMA | ofi.LocalRead | ofi.LocalWrite | ofi.RemoteRead | ofi.RemoteWrite
)

// An efaProvider stands in for libfabric's, and takes every liberty that its documentation allows.
type efaProvider struct {
	efaProfile
	seed      uint64
	opened    atomic.Uint64
	pinned    atomic.Int64
	endpoints [len(efaDomains)]atomic.Int64
}

// efaLibrary returns a libfabric that has only EFA. The seed decides each
// choice, though the scheduler decides what there is to choose from.
func efaLibrary(p efaProfile, seed uint64) ofi.Library {
	l := &efaProvider{efaProfile: p, seed: seed}
	if !l.since(1, 18) {
		l.Read, l.Write = false, false // It leaves the devices' RDMA off.
	}
	return l
}

func (l *efaProvider) Version() string { return cmp.Or(l.efaProfile.Version, "2.6") }

func (l *efaProvider) since(major, minor int) bool {
	var a, b int
	_, err := fmt.Sscanf(l.Version(), "%d.%d", &a, &b)
	return err == nil && cmp.Or(a-major, b-minor) >= 0
}

func (l *efaProvider) Find(h ofi.Hints) (found []ofi.Info, err error) {
	for _, fabric := range []string{efaDirect, "efa"} {
		for _, domain := range efaDomains[:l.Devices] {
			if i := l.offer(fabric, domain, h); efaMatches(i, h) && (fabric != efaDirect || l.since(2, 1)) {
				found = append(found, i)
			}
		}
	}
	if found == nil {
		return nil, fmt.Errorf("fi_getinfo: %w", ofi.ErrNoData)
	}
	return found, nil
}

func (l *efaProvider) offer(fabric, domain string, h ofi.Hints) ofi.Info {
	i := ofi.Info{
		Provider: "efa", Fabric: fabric, Domain: domain, Caps: efaMessageCaps | efaRMACaps,
		MRMode: ofi.MRVirtAddr | ofi.MRAllocated | ofi.MRProvKey | h.MRMode&ofi.MRLocal, Threading: cmp.Or(h.Threading, ofi.ThreadSafe),
		KeySize: 4, MaxTransfer: math.MaxInt, MaxInject: 4096, MaxVectors: 4, MaxPosts: 4096, MaxReceives: 8192,
	}
	if l.BindsKeys {
		i.MRMode |= ofi.MREndpoint
	}
	if h.Caps != 0 && h.Caps&ofi.RMA == 0 {
		i.Caps &^= efaRMACaps
	}
	if fabric == efaDirect {
		i.Mode = ofi.Context2
		i.MRMode = i.MRMode | ofi.MRLocal
		i.MaxTransfer = efaDirectMessage
		i.MaxInject = 32
		i.MaxVectors = 2
		if !l.Read || !l.Write {
			i.Caps &^= efaRMACaps
		}
		if i.Caps&h.Caps&ofi.RMA != 0 {
			i.MaxTransfer = 1 << 30
		}
	}
	return i
}

// efaMatches refuses any Source, since a device has no IP address.
func efaMatches(i ofi.Info, h ofi.Hints) bool {
	return cmp.Or(h.Provider, i.Provider) == i.Provider && cmp.Or(h.Fabric, i.Fabric) == i.Fabric && cmp.Or(h.Domain, i.Domain) == i.Domain &&
		cmp.Or(h.Type, ofi.RDM) == ofi.RDM && h.Source == "" && h.Caps&^i.Caps == 0 && i.Mode&^h.Mode == 0 && i.MRMode&^h.MRMode == 0
}

func (l *efaProvider) Open(i ofi.Info) (ofi.Domain, error) {
	for device, name := range efaDomains[:l.Devices] {
		if name == i.Domain {
			return &efaDomain{
				provider: l, info: i, device: device, direct: i.Fabric == efaDirect, rand: rand.New(rand.NewPCG(l.seed, l.opened.Add(1))),
				byKey: map[uint64]*efaRegion{}, byDescriptor: map[uintptr]*efaRegion{},
			}, nil
		}
	}
	return nil, ofi.ErrNoData
}

func efaError(call string, e unix.Errno) error { return fmt.Errorf("%s: %w", call, ofi.Errno(e)) }

// efaRequire panics at a misuse, which the real provider would often let pass.
func efaRequire(kept bool, rule string) {
	if !kept {
		panic("efa: " + rule)
	}
}

// efaReserve adds n to used, unless that would pass a limit.
func efaReserve(used *atomic.Int64, n, limit int) bool {
	if used.Add(int64(n)) > int64(limit) && limit != 0 {
		used.Add(int64(-n))
		return false
	}
	return true
}

// efaTakeAny removes an element at random, and returns it.
func efaTakeAny[T any](r *rand.Rand, from *[]T) T {
	s := *from
	i, last := r.IntN(len(s)), len(s)-1
	drawn := s[i]
	s[i] = s[last]
	*from = slices.Delete(s, last, last+1)
	return drawn
}
