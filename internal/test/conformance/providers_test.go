package conformance

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/testenv"
	"github.com/yonder-rdma/yonder/internal/transport/fabric"
)

// fabricRoutes depend on the library that the process finds, and so CI runs them with two.
func fabricRoutes() []route {
	routes := []route{onEFA("c5n", "alloc"), onEFA("p4d", "register"), onEFA("p5", "grant"), through("tcp;ofi_rxm", "register")}
	if library, err := ofi.Load(); err != nil || strings.HasPrefix(library.Version(), "1.") {
		// Here tcp stands for tcp;ofi_rxm, and shm spins for ever on a lock that a frozen peer holds.
		return append(routes, through("udp;ofi_rxd", "grant"))
	}
	return append(routes, through("tcp", "alloc"), through("tcp", "file"), through("shm", "alloc"))
}

func through(provider, memory string) route {
	return route{transport: "fabric", memory: memory, rung: yonder.Emulated, provider: provider}
}

var generations = map[string]efaProfile{"c5n": efaC5n, "p4d": efaP4d, "p5": efaP5}

func onEFA(generation, memory string) route {
	r := route{transport: "fabric", memory: memory, rung: yonder.Emulated, efa: generation}
	if generations[generation].Read && !onFile(r) {
		r.rung = yonder.Native
	}
	return r
}

func (r route) needLibrary(t *testing.T) {
	if r.provider != "" {
		if _, err := ofi.Load(); err != nil {
			testenv.Need(t, "libfabric", err)
		}
	}
}

var realSystem = fabric.Here

// installed records whether fabric.Here is the stand-in. Tests that run in parallel never use it, and so never write there while another reads.
var installed struct {
	sync.Mutex
	standIn bool
}

// install gives the next node the stand-in, or the real library if the profile has no devices. It returns the devices to allow.
func (p efaProfile) install(devices []string) []string {
	installed.Lock()
	defer installed.Unlock()
	if p.Devices > 0 {
		fabric.Here, devices = p.system(devices)
	} else if installed.standIn {
		fabric.Here = realSystem
	}
	installed.standIn = p.Devices > 0
	return devices
}

// efaSeeds give each library of a process its own seed.
var efaSeeds = rand.New(rand.NewPCG(1, 2))

// system returns an instance that has the stand-in, and the devices to allow there.
func (p efaProfile) system(chosen []string) (fabric.System, []string) {
	files, devices := fstest.MapFS{"proc/sys/kernel/hostname": {Data: []byte("instance\n")}}, []string(nil)
	for _, domain := range efaDomains[:p.Devices] {
		name := strings.TrimSuffix(domain, "-rdm")
		files["sys/class/infiniband/"+name+"/device/driver"] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../drivers/efa")}
		devices = append(devices, name)
	}
	if chosen != nil {
		devices = chosen
	}
	library := efaLibrary(p, efaSeeds.Uint64())
	return fabric.System{Load: func() (ofi.Library, error) { return library, nil }, Machine: host.Machine{FS: files}}, devices
}

func leavesEFAClean(t *testing.T) {
	skipIfFiltered(t)
	efaCounts.fatal.Store(0) // The stand-in's own tests leave these.
	for i := range efaCounts.devices {
		efaCounts.devices[i].emulatedRead.Store(0)
		efaCounts.devices[i].emulatedWritten.Store(0)
	}
	t.Cleanup(func() { assert.OK(t, efaIsClean()) })
}

// efaIsClean is for when all nodes have closed.
func efaIsClean() error {
	c, emulated := &efaCounts, int64(0)
	for i := range c.devices {
		emulated += c.devices[i].emulatedRead.Load() + c.devices[i].emulatedWritten.Load()
	}
	if c.endpoints.Load() != 0 || c.registrations.Load() != 0 || c.fatal.Load() != 0 || emulated != 0 {
		return fmt.Errorf("the EFA stand-in is left with %d endpoints and %d registrations, would have aborted %d times, and has emulated RMA on %d bytes",
			c.endpoints.Load(), c.registrations.Load(), c.fatal.Load(), emulated)
	}
	return nil
}
