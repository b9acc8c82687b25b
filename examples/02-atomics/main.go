// This example shows atomics on 64-bit words: a counter that many goroutines add
// to, and a claim that only the first to ask can make.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/yonder-rdma/yonder"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// These are the offsets of the region's two words. An atomic's offset must be a multiple of 8.
const (
	counter = 0
	leader  = 8
)

func run(ctx context.Context) error {
	owner, err := yonder.Open(yonder.Config{Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer owner.Close()
	region, err := owner.Alloc(16, yonder.Read|yonder.Atomic)
	if err != nil {
		return err
	}
	if err := region.Publish("words"); err != nil {
		return err
	}

	user, err := yonder.Open(yonder.Config{})
	if err != nil {
		return err
	}
	defer user.Close()
	peer, err := user.Dial(ctx, owner.Addr())
	if err != nil {
		return err
	}
	remote, err := peer.Lookup(ctx, "words")
	if err != nil {
		return err
	}

	// A Remote is safe for many goroutines, and no add is lost.
	var workers sync.WaitGroup
	errs := make([]error, 4)
	for i := range errs {
		workers.Go(func() { errs[i] = count(ctx, remote, 250) })
	}
	workers.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	total, err := remote.Load(ctx, counter)
	if err != nil {
		return err
	}
	fmt.Println("the counter is", total)

	// CompareAndSwap returns what the word held before. If that is the expected 0, the swap was made.
	for _, id := range []uint64{7, 9} {
		old, err := remote.CompareAndSwap(ctx, leader, 0, id)
		if err != nil {
			return err
		}
		if old == 0 {
			fmt.Println(id, "becomes the leader")
		} else {
			fmt.Println(id, "finds that the leader is", old)
		}
	}
	return nil
}

func count(ctx context.Context, remote *yonder.Remote, n int) error {
	for range n {
		if _, err := remote.FetchAdd(ctx, counter, 1); err != nil {
			return err
		}
	}
	return nil
}
