// This example shows a grant used as a lease. The user gets access to a part of a region, and the
// owner takes that access back without the user's help.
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
	region, err := owner.Alloc(12, yonder.Read|yonder.Write)
	if err != nil {
		return err
	}
	copy(region.Bytes(), "............")

	// The region is not published. The user gets only a handle that lets it write bytes 4 to 7.
	lease, err := region.Grant(4, 4, yonder.Write)
	if err != nil {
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
	remote, err := peer.Attach(ctx, lease.Handle())
	if err != nil {
		return err
	}
	fmt.Printf("the user may %v %d bytes\n", remote.Access(), remote.Size())

	// Offsets count from the start of the grant.
	if err := remote.Write(ctx, []byte("mine"), 0); err != nil {
		return err
	}
	fmt.Printf("the owner sees %q\n", region.Bytes())

	// Once Close returns, nothing changes through the grant. The region stays open.
	if err := lease.Close(); err != nil {
		return err
	}
	if err := remote.Write(ctx, []byte("late"), 0); !errors.Is(err, yonder.ErrRevoked) {
		return fmt.Errorf("a write after the lease gave %v", err)
	}
	fmt.Printf("a late write fails with ErrRevoked, and the owner still sees %q\n", region.Bytes())
	return nil
}
