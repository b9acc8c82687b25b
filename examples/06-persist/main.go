// This example shows a durable write to another node's file. A write that has
// completed is visible to others, but it survives a power cut only once Persist has succeeded.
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

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "journal-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "journal")

	owner, err := yonder.Open(yonder.Config{Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer owner.Close()
	// For a file or a device that already exists, use MapFile.
	region, err := owner.CreateFile(path, 4096, yonder.Read|yonder.Write)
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

	entry := []byte("pay 10")
	// On a queue, the write and the Persist together take one round trip.
	queue := user.NewQueue()
	defer queue.Close()
	queue.Write(remote, entry, 0)
	queue.Persist(remote, 0, int64(len(entry)))
	err = queue.Wait(ctx)
	switch {
	case err == nil:
		fmt.Println("the entry is durable")
	case errors.Is(err, yonder.ErrNotDurable):
		// A file on tmpfs is as volatile as memory from Alloc.
		fmt.Println("the entry is not durable: set TMPDIR to a folder on a disk")
	default:
		return err
	}

	stored, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	fmt.Printf("the file holds %q\n", stored[:len(entry)])
	return nil
}
