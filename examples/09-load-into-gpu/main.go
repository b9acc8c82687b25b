// This example shows how to load a file into a GPU's memory. Yonder uses GPUDirect Storage where that
// works, and otherwise the fastest way that does. The argument is the file; by default it is this program.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"os"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/gpu"
)

func main() {
	flag.Parse()
	self, _ := os.Executable()
	if err := run(context.Background(), cmp.Or(flag.Arg(0), self)); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, path string) error {
	node, err := yonder.Open(yonder.Config{})
	if err != nil {
		return err
	}
	defer node.Close()
	file, err := node.MapFile(path, yonder.Read) // A block device works too.
	if err != nil {
		return err
	}
	weights, err := gpu.Alloc(node, 0, file.Size(), yonder.Read)
	if err != nil {
		return err
	}

	source := file.Remote() // A node reaches its own regions through a Remote too.
	queue := node.NewQueue()
	defer queue.Close()
	queue.ReadRegion(source, 0, weights, 0, file.Size())
	if err := queue.Wait(ctx); err != nil {
		return err
	}
	// A kernel that is launched now finds the file at gpu.Pointer(weights).

	head := make([]byte, min(4, file.Size()))
	if err := weights.Remote().Read(ctx, head, 0); err != nil {
		return err
	}
	fmt.Printf("the GPU's copy begins with %q\n", head)
	fmt.Fprintln(os.Stderr, source.PathWith(weights))
	return nil
}
