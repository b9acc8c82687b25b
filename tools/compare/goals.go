package main

import "github.com/yonder-rdma/yonder/internal/bench"

// A rival has its best setting for each workload in rivals/settings.
type rival struct {
	name, title string
	over        []string // transports, and veth if its ends can be in two namespaces
}

var rivals = []rival{
	{"ucx", "UCX", []string{"tcp", "shm", "veth"}},
	{"ucx119", "UCX 1.19", []string{"shm"}},
	{"libfabric", "libfabric", transportNames},
	{"openmpi", "Open MPI", []string{"tcp", "shm"}},
	{"openmpi4", "Open MPI 4", []string{"tcp"}},
	{"mpich", "MPICH", []string{"tcp", "shm"}},
}

func rivalNames() (names []string) {
	for _, r := range rivals {
		names = append(names, r.name)
	}
	return names
}

func workloadNames() (names []string) {
	for _, w := range bench.Standard {
		names = append(names, w.Name)
	}
	return names
}

// A goal is the least that Yonder's speed should be, over the best rival's and over the limit.
type goal struct{ rival, limit float64 }

// goals are in the order of bench.Standard.
var goals = map[string][]goal{
	"tcp": {{1, 0.9}, {1, 0.9}, {1, 0.9}, {6, 0.9}, {6, 0.9}, {4, 0.8}, {1, 1}, {1.15, 0.9}},
	"shm": {{2, 0.6}, {2, 0.6}, {2, 0.6}, {2.5, 0.65}, {3, 0.8}, {1.05, 0.95}, {1.05, 0.95}, {1.05, 0.95}},
}

// encrypted names the contender that is Yonder over TCP as it is by default between hosts.
const encrypted = "encrypted"

// encryptedGoals are the least that its speed should be over Yonder's in the clear, in the order of bench.Standard.
var encryptedGoals = []float64{0.9, 0.9, 0.9, 0.8, 0.8, 0.5, 0.5, 0.5}

// providers has libfabric's provider for each of the fabric transport's tables, where the only rival is C on the same one.
var providers = map[string]string{"fabric-tcp": "tcp", "fabric-rxm": "tcp;ofi_rxm", "fabric-shm": "shm"}

var fabricGoals = []goal{{rival: 0.9}, {rival: 0.9}, {rival: 0.9}, {rival: 10}, {rival: 10}, {rival: 0.9}, {rival: 0.9}, {rival: 0.9}}

var transportNames = []string{"tcp", "shm", "fabric-tcp", "fabric-rxm", "fabric-shm"}
