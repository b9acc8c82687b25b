package soak

import (
	"fmt"
	"os/exec"
	"strings"
	"sync/atomic"
)

// A host is a member's place in the network.
type host struct {
	namespace string // or "" for the lab's own
	addr      string
	devices   []string
	// links carry its packets, in one direction or the other. The first carries its control connections.
	links []netLink
}

// A netLink is the receiving end of a link. Packets are dropped there, where their sender cannot tell.
type netLink struct{ namespace, name string }

var networks atomic.Int32

// connect gives each member a namespace on one bridge. For shm they share a namespace. Linux
// has software RDMA only in the initial namespace, so in the lab they share that one and use its veth pairs.
func (g *group) connect() {
	id := networks.Add(1)
	config := routes[g.route]
	for i := range members {
		h := host{addr: fmt.Sprint("127.0.0.1:", 7000+10*int(id)+i), devices: config.Devices}
		port := fmt.Sprintf("port%d-%d", id, i)
		switch {
		case g.route == "verbs-rxe":
			h.devices = []string{config.Devices[i], config.Devices[i+2]}
			h.links = []netLink{{"", "lo"}, {"", "lab0"}, {"", "lab1"}, {"", "lab2"}, {"", "lab3"}}
		case inLab:
			h.links = []netLink{{"", "lo"}}
		case g.route == "shm":
			h.namespace = g.name
			h.links = []netLink{{g.name, "lo"}}
			if i == 0 {
				g.shell("", "ip netns add %s; ip -n %[1]s link set lo up", g.name)
			}
		default:
			h.namespace = port
			h.addr = fmt.Sprintf("198.18.%d.%d:7471", id, i+1)
			h.links = []netLink{{port, "wire"}, {"", port}}
			if i == 0 {
				g.shell("", "ip link add name bridge%d up type bridge", id)
			}
			g.shell("", "ip netns add %s; ip link add name %[1]s up master bridge%d type veth peer name wire netns %[1]s", port, id)
			g.shell(port, "ip address add 198.18.%d.%d/24 dev wire; ip link set wire up; ip link set lo up", id, i+1)
		}
		for _, w := range h.links {
			g.shell(w.namespace, "tc qdisc replace dev %s clsact", w.name)
		}
		g.hosts[i] = h
	}
}

// dropRule returns a tc command that drops a percentage of the IP packets longer than over. It is
// a classic BPF program, since many kernels are built without netem.
func dropRule(device string, percent, over int) string {
	return fmt.Sprintf("filter add dev %s ingress protocol ip bpf da bytecode '7,%s'", device, strings.Join([]string{
		"128 0 0 0",                    // Load the length.
		fmt.Sprint("37 0 4 ", over),    // Unless it is greater, pass.
		"32 0 0 4294963256",            // Load a random number,
		"148 0 0 100",                  // modulo 100.
		fmt.Sprint("53 1 0 ", percent), // If it is at least that, pass.
		"6 0 0 2",                      // Drop.
		"6 0 0 0",                      // Pass.
	}, ","))
}

// drop loses packets on some links, until the result is called.
func (g *group) drop(links []netLink, percent, over int) (heal func()) {
	for _, w := range links {
		g.shell(w.namespace, "tc %s", dropRule(w.name, percent, over))
	}
	return func() {
		for _, w := range links {
			g.shell(w.namespace, "tc filter del dev %s ingress", w.name)
		}
	}
}

func (g *group) shell(namespace, format string, args ...any) {
	cmd := inNamespace(namespace, "sh", "-ec", fmt.Sprintf(format, args...))
	if out, err := cmd.CombinedOutput(); err != nil {
		g.t.Fatalf("%v: %v\n%s", cmd, err, out)
	}
}

func inNamespace(namespace string, command ...string) *exec.Cmd {
	if namespace != "" {
		command = append([]string{"nsenter", "--net=/run/netns/" + namespace}, command...)
	}
	return exec.Command(command[0], command[1:]...)
}
