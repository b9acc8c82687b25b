// This example shows reading and writing another node's memory. The owner
// publishes a region under a name, and its code takes no further part.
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
	// The owner listens, and publishes some memory. Closing a node closes its regions and its peers.
	owner, err := yonder.Open(yonder.Config{Listen: "127.0.0.1:0"})
	if err != nil {
		return err
	}
	defer owner.Close()
	region, err := owner.Alloc(4096, yonder.Read|yonder.Write)
	if err != nil {
		return err
	}
	copy(region.Bytes(), "hello, user")
	if err := region.Publish("greeting"); err != nil {
		return err
	}

	// The user connects, and looks the memory up. It would usually be in another process or on another host.
	user, err := yonder.Open(yonder.Config{})
	if err != nil {
		return err
	}
	defer user.Close()
	peer, err := user.Dial(ctx, owner.Addr())
	if err != nil {
		return err
	}
	remote, err := peer.Lookup(ctx, "greeting")
	if err != nil {
		return err
	}

	buf := make([]byte, 11)
	if err := remote.Read(ctx, buf, 0); err != nil {
		return err
	}
	fmt.Printf("the user read %q\n", buf)

	// When Write returns nil, the bytes are in place and the owner can see them.
	if err := remote.Write(ctx, []byte("owner"), 7); err != nil {
		return err
	}
	fmt.Printf("the owner sees %q\n", region.Bytes()[:12])

	// A mistake fails only its own operation. The connection stays usable.
	if err := remote.Read(ctx, buf, remote.Size()); !errors.Is(err, yonder.ErrBounds) {
		return fmt.Errorf("a read past the end gave %v", err)
	}
	fmt.Println("a read past the end fails with ErrBounds")
	return nil
}
