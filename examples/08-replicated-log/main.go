// This example shows a write-ahead log on three replicas. An entry is committed once
// two of them hold it durably. The replicas' code takes no part in an append.
//
// leader.go and replica.go have the protocol. This file tests it with a slow
// replica, a restart, and a change of leader.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/yonder-rdma/yonder"
)

// The nodes use TCP, so that their traffic goes through the relays that stand in for the network.
var config = yonder.Config{Transports: []string{"tcp"}}

func main() {
	err := run(context.Background())
	if errors.Is(err, yonder.ErrNotDurable) {
		fmt.Println("the log would not be durable: set TMPDIR to a folder on a disk")
	} else if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "log-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var replicas [3]*replica
	var relays [3]*relay
	var addrs []string
	// start starts replica i, or restarts it from its file.
	start := func(i int) error {
		r, err := openReplica(ctx, filepath.Join(dir, fmt.Sprint(i)))
		if err != nil {
			return err
		}
		replicas[i] = r
		relays[i].target.Store(new(r.node.Addr()))
		return nil
	}
	for i := range replicas {
		relays[i], err = newRelay()
		if err != nil {
			return err
		}
		if err := start(i); err != nil {
			return err
		}
		defer func() { replicas[i].close() }()
		addrs = append(addrs, relays[i].Addr().String())
	}

	first, err := lead(ctx, 1, addrs)
	if err != nil {
		return err
	}
	defer first.close()
	if err := errors.Join(first.append(ctx, "open"), first.await(ctx, 3)); err != nil {
		return err
	}
	fmt.Println(`"open" is on all three`)

	// One replica's network stalls. The other two are a quorum.
	relays[2].stall.Lock()
	if err := errors.Join(first.append(ctx, "deposit"), first.append(ctx, "withdraw")); err != nil {
		return err
	}
	fmt.Println(`"deposit" and "withdraw" count without the slow replica`)
	relays[2].stall.Unlock()
	if err := first.await(ctx, 3); err != nil {
		return err
	}
	fmt.Println("it catches up")

	replicas[0].close()
	if err := errors.Join(first.append(ctx, "transfer"), start(0)); err != nil {
		return err
	}
	if err := first.await(ctx, 3); err != nil {
		return err
	}
	fmt.Println(`a replica that missed "transfer" restarts from its file, and the leader reconnects`)

	// The next leader finds only two replicas, and one of those has missed "audit".
	replicas[0].close()
	if err := first.append(ctx, "audit"); err != nil {
		return err
	}
	replicas[1].close()
	if err := start(0); err != nil {
		return err
	}
	second, err := lead(ctx, 2, addrs)
	if err != nil {
		return err
	}
	defer second.close()
	fmt.Printf("a new leader recovers %q\n", second.entries())

	if err := first.append(ctx, "stale"); !errors.Is(err, errDeposed) {
		return fmt.Errorf("the old leader is not fenced: %v", err)
	}
	fmt.Println("the old leader is fenced")
	if err := second.append(ctx, "close"); err != nil {
		return err
	}
	fmt.Printf("the log holds %q\n", second.entries())
	return nil
}
