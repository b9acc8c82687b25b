package main

import (
	"context"
	"encoding/json"
	"os"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/bench"
	"github.com/yonder-rdma/yonder/internal/scratch"
)

var background = context.Background()

// A visit is a connection to an owner, and its region "r".
type visit struct {
	node *yonder.Node
	peer *yonder.Peer
	r    *yonder.Remote
}

// meet connects to an owner, and has it publish size bytes.
func meet(transport, addr string, size int64) visit {
	node, peer, err := dial(background, over(transport), addr)
	check(err)
	ask(peer, chore{Publish: size})
	return visit{node, peer, must(peer.Lookup(background, "r"))}
}

// again makes another connection from the same node, which the owner counts as another peer.
func (v visit) again() *yonder.Remote {
	return must(must(v.node.Dial(background, v.peer.Addr())).Lookup(background, "r"))
}

// The CPUs are read before any process is pinned.
var firstCPU, lastCPU, errCPUs = bench.TwoCPUs()

// place starts an owner on one CPU, and moves this process to another or the same.
func place(owner, self int) (addr string) {
	addr = must(startOwner(owner))
	check(bench.Pin(self))
	return addr
}

func apart() (addr string) { return place(lastCPU, firstCPU) }

var overTCP = over("tcp")

// over returns the configuration for a transport in the clear, as the rivals are, or for encrypted TCP.
func over(transport string) yonder.Config {
	if transport == encrypted {
		return yonder.Config{Transports: []string{"tcp"}, Encrypt: true}
	}
	return yonder.Config{Transports: []string{transport}, Plaintext: true}
}

func dial(ctx context.Context, config yonder.Config, addr string) (*yonder.Node, *yonder.Peer, error) {
	node, err := yonder.Open(config)
	if err != nil {
		return nil, nil, err
	}
	peer, err := node.Dial(ctx, addr)
	return node, peer, err
}

// initiator is `yonder bench --pin --verify` for one workload, with its samples vetted.
func initiator(args []string) error {
	w, _ := bench.Named(args[1])
	addr, cores := apart(), must(watchCores(lastCPU))
	r := must(measureAt(over(args[0]), addr, w, cores.vet))
	return json.NewEncoder(os.Stdout).Encode(result{r.Median, cores.String()})
}

func measureAt(config yonder.Config, addr string, w bench.Workload, vet func(func())) (bench.Result, error) {
	ctx := context.Background()
	node, peer, err := dial(ctx, config, addr)
	if err != nil {
		return bench.Result{}, err
	}
	defer node.Close()
	session, err := bench.Open(ctx, node, peer, scratch.Alloc, false)
	if err != nil {
		return bench.Result{}, err
	}
	method := bench.Usual
	method.Verify, method.Vet = true, vet
	results, err := session.Measure(ctx, w, method)
	if err != nil {
		return bench.Result{}, err
	}
	return results[0], nil
}
