// This example shows a queue, which posts many operations and then waits for them together.
// A fence makes sure that a count of records goes up only once the records are in place.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/yonder-rdma/yonder"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// The region holds a count, and then the records.
const (
	count       = 0
	firstRecord = 8
	recordSize  = 10
	records     = 1000
)

func run(ctx context.Context) error {
	owner, err := yonder.Open(yonder.Config{Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer owner.Close()
	region, err := owner.Alloc(firstRecord+records*recordSize, yonder.Read|yonder.Write|yonder.Atomic)
	if err != nil {
		return err
	}
	if err := region.Publish("records"); err != nil {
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
	remote, err := peer.Lookup(ctx, "records")
	if err != nil {
		return err
	}

	q := user.NewQueue()
	defer q.Close()

	// Posted operations run in any order. Do not touch their buffers until Wait returns.
	for i := range int64(records) {
		q.Write(remote, fmt.Appendf(nil, "record %03d", i), firstRecord+i*recordSize)
	}
	// An operation after a fence starts only once everything before the fence has succeeded.
	q.Fence()
	q.Add(remote, count, records)
	if err := q.Wait(ctx); err != nil {
		return err
	}

	// A queue can be used again. The results of its operations are valid once Wait returns.
	var n uint64
	last := make([]byte, recordSize)
	q.Load(remote, count, &n)
	q.Read(remote, last, remote.Size()-recordSize)
	if err := q.Wait(ctx); err != nil {
		return err
	}
	fmt.Printf("%d records, and the last is %q\n", n, last)

	// This record does not fit, so its write fails and the add after the fence is skipped.
	q.Write(remote, []byte("one more"), remote.Size())
	q.Fence()
	q.Add(remote, count, 1)
	if err := q.Wait(ctx); !errors.Is(err, yonder.ErrBounds) || !errors.Is(err, yonder.ErrSkipped) {
		return fmt.Errorf("a write past the end gave %v", err)
	}
	n, err = remote.Load(ctx, count)
	if err != nil {
		return err
	}
	fmt.Println("after a failed write the count is still", n)
	return nil
}
