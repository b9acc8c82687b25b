package main

// A rival is another library. rivals/settings has its best setting for each workload.
type rival struct {
	name, title string
	over        []string // its transports, and "veth" if its two ends can run in different namespaces
}

var rivals = []rival{
	{"ucx", "UCX", []string{"tcp", "shm", "veth"}},
	{"ucx119", "UCX 1.19", []string{"shm"}},
	{"libfabric", "libfabric", transportNames},
	{"openmpi", "Open MPI", []string{"tcp", "shm"}},
	{"openmpi4", "Open MPI 4", []string{"tcp"}},
	{"mpich", "MPICH", []string{"tcp", "shm"}},
}

func (r rival) String() string { return r.name }

// The contenders that are not rivals.
const (
	ours      = "yonder"    // Yonder in the clear, as the rivals are
	encrypted = "encrypted" // Yonder over encrypted TCP, its default between hosts
	limit     = "limit"     // hand-written C, with no library and no checks
)

var transportNames = []string{"tcp", "shm", "fabric-tcp", "fabric-rxm", "fabric-shm"}

// providers names the libfabric provider behind each fabric transport. The only rival there is C on the same provider.
var providers = map[string]string{"fabric-tcp": "tcp", "fabric-rxm": "tcp;ofi_rxm", "fabric-shm": "shm"}

// A goal holds the lowest acceptable ratios of speed. A ratio of 0 means that the contender is not measured.
type goal struct {
	rival     float64 // Yonder over the best rival
	limit     float64 // Yonder over hand-written C
	encrypted float64 // encrypted Yonder over Yonder in the clear
}

// A workload is one of the standard workloads of `yonder bench` and rivals/bench.h, with its goal on each transport.
type workload struct {
	name, unit       string
	tcp, shm, fabric goal
}

var workloads = []workload{
	{"get8", "ns", goal{1, 0.9, 0.9}, goal{2, 0.6, 0}, goal{rival: 0.9}},
	{"put8", "ns", goal{1, 0.9, 0.9}, goal{2, 0.6, 0}, goal{rival: 0.9}},
	{"fadd", "ns", goal{1, 0.9, 0.9}, goal{2, 0.6, 0}, goal{rival: 0.9}},
	{"put8-rate", "Mop/s", goal{6, 0.9, 0.8}, goal{2.5, 0.65, 0}, goal{rival: 10}},
	{"add-rate", "Mop/s", goal{6, 0.9, 0.8}, goal{3, 0.8, 0}, goal{rival: 10}},
	{"get4k-rate", "Mop/s", goal{4, 0.8, 0.5}, goal{1.05, 0.95, 0}, goal{rival: 0.9}},
	{"put1m", "GB/s", goal{1, 1, 0.5}, goal{1.05, 0.95, 0}, goal{rival: 0.9}},
	{"get1m", "GB/s", goal{1.15, 0.9, 0.5}, goal{1.05, 0.95, 0}, goal{rival: 0.9}},
}

func (w workload) goalOn(transport string) goal {
	switch transport {
	case "tcp":
		return w.tcp
	case "shm":
		return w.shm
	}
	return w.fabric
}

func (w workload) String() string { return w.name }
