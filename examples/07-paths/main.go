// This example shows which path a region's operations take, why a better one was
// refused, and how RequireNative turns a fallback to emulation into an error.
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

func run(ctx context.Context) error {
	owner, err := yonder.Open(yonder.Config{Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer owner.Close()

	// A peer on the same host can map memory from Alloc. For memory from Register, the owner's CPU has to serve it.
	allocated, err := owner.Alloc(4096, yonder.Read|yonder.Write)
	if err != nil {
		return err
	}
	registered, err := owner.Register(make([]byte, 4096), yonder.Read|yonder.Write)
	if err != nil {
		return err
	}
	if err := errors.Join(allocated.Publish("allocated"), registered.Publish("registered")); err != nil {
		return err
	}

	// With RequireNative, a write that would need the owner's CPU fails instead.
	user, err := yonder.Open(yonder.Config{RequireNative: yonder.Write})
	if err != nil {
		return err
	}
	defer user.Close()
	peer, err := user.Dial(ctx, owner.Addr())
	if err != nil {
		return err
	}

	for _, name := range []string{"allocated", "registered"} {
		remote, err := peer.Lookup(ctx, name)
		if err != nil {
			return err
		}

		// Printing a Path gives all of this, and the evidence for each refusal.
		path := remote.Path()
		fmt.Printf("%s: writes over %s are %s\n", name, path.Transport, path.Rung(yonder.Write))
		for _, refusal := range path.Refusals {
			fmt.Printf("  %s refused: %s; fix: %s\n", refusal.Path, refusal.ID, refusal.Fix)
		}

		// RequireNative names only writes, so reads may still be emulated.
		buf := make([]byte, 8)
		if err := remote.Read(ctx, buf, 0); err != nil {
			return err
		}
		err = remote.Write(ctx, buf, 0)
		var cause yonder.Finding
		switch {
		case err == nil:
			fmt.Println("  the read and the write succeed")
		case errors.Is(err, yonder.ErrNotNative) && errors.As(err, &cause):
			fmt.Println("  the read succeeds, and the write fails with ErrNotNative:", cause.ID)
		default:
			return err
		}
	}
	return nil
}
