// This example shows a durable write to another node's file. A write that has
// completed is visible; only a nil from Persist means that it survives a power cut.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/yonder-rdma/yonder"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	// A region is the whole of a file, so the file gets its size first.
	file, err := os.CreateTemp("", "journal-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := file.Truncate(4096); err != nil {
		return err
	}

	owner, err := yonder.Open(yonder.Config{Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer owner.Close()
	region, err := owner.MapFile(file.Name(), yonder.Read|yonder.Write)
	if err != nil {
		return err
	}
	if err := region.Publish("journal"); err != nil {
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
	remote, err := peer.Lookup(ctx, "journal")
	if err != nil {
		return err
	}

	entry := []byte("pay 10 to Ada")
	if err := remote.Write(ctx, entry, 0); err != nil {
		return err
	}
	switch err := remote.Persist(ctx, 0, int64(len(entry))); {
	case err == nil:
		fmt.Println("the entry is durable")
	case errors.Is(err, yonder.ErrNotDurable):
		// A file on tmpfs is as volatile as memory from Alloc.
		fmt.Println("the entry is not durable: set TMPDIR to a folder on a disk")
	default:
		return err
	}

	stored := make([]byte, len(entry))
	if _, err := file.ReadAt(stored, 0); err != nil {
		return err
	}
	fmt.Printf("the file holds %q\n", stored)
	return nil
}
