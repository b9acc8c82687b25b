package yonder_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"

	"github.com/yonder-rdma/yonder"
)

// An owner publishes memory, and a user writes to it and reads it. The two are
// usually different processes or hosts.
func Example() {
	ctx := context.Background()
	// Without a Key, nodes use $YONDER_KEY or the user's key file.
	key := []byte(rand.Text())

	owner, err := yonder.Open(yonder.Config{Listen: "127.0.0.1:0", Key: key})
	if err != nil {
		log.Fatal(err)
	}
	defer owner.Close()
	region, err := owner.Alloc(4096, yonder.Read|yonder.Write)
	if err != nil {
		log.Fatal(err)
	}
	copy(region.Bytes(), "hello, there")
	if err := region.Publish("greeting"); err != nil {
		log.Fatal(err)
	}

	user, err := yonder.Open(yonder.Config{Key: key})
	if err != nil {
		log.Fatal(err)
	}
	defer user.Close()
	peer, err := user.Dial(ctx, owner.Addr())
	if err != nil {
		log.Fatal(err)
	}
	remote, err := peer.Lookup(ctx, "greeting")
	if err != nil {
		log.Fatal(err)
	}
	if err := remote.Write(ctx, []byte("world"), 7); err != nil {
		log.Fatal(err)
	}
	buf := make([]byte, 12)
	if err := remote.Read(ctx, buf, 0); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", buf)
	// Output: hello, world
}

// connectedNodes returns two nodes, and the user's connection to the owner.
func connectedNodes(ctx context.Context) (owner, user *yonder.Node, peer *yonder.Peer) {
	config := yonder.Config{Key: []byte(rand.Text()), Transports: []string{"shm", "tcp"}}
	user, err := yonder.Open(config)
	if err != nil {
		log.Fatal(err)
	}
	config.Listen = "127.0.0.1:0"
	if owner, err = yonder.Open(config); err != nil {
		log.Fatal(err)
	}
	if peer, err = user.Dial(ctx, owner.Addr()); err != nil {
		log.Fatal(err)
	}
	return owner, user, peer
}

// FetchAdd hands out tickets: no two callers get the same one.
func ExampleRemote_FetchAdd() {
	ctx := context.Background()
	owner, user, peer := connectedNodes(ctx)
	defer owner.Close()
	defer user.Close()
	region, err := owner.Alloc(8, yonder.Atomic)
	if err != nil {
		log.Fatal(err)
	}
	tickets, err := peer.Attach(ctx, region.Handle())
	if err != nil {
		log.Fatal(err)
	}

	for range 3 {
		ticket, err := tickets.FetchAdd(ctx, 0, 1)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println("ticket", ticket)
	}
	// Output:
	// ticket 0
	// ticket 1
	// ticket 2
}

// Two writes run in any order, and a fence holds a read back until both are complete.
func ExampleQueue() {
	ctx := context.Background()
	owner, user, peer := connectedNodes(ctx)
	defer owner.Close()
	defer user.Close()
	region, err := owner.Alloc(4096, yonder.Read|yonder.Write)
	if err != nil {
		log.Fatal(err)
	}
	remote, err := peer.Attach(ctx, region.Handle())
	if err != nil {
		log.Fatal(err)
	}

	q := user.NewQueue()
	defer q.Close()
	buf := make([]byte, 10)
	q.Write(remote, []byte("left "), 0)
	q.Write(remote, []byte("right"), 5)
	q.Fence()
	q.Read(remote, buf, 0)
	if err := q.Wait(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", buf)
	// Output: left right
}

// A grant is a lease on a part of a region, which the owner ends by closing it.
func ExampleRegion_Grant() {
	ctx := context.Background()
	owner, user, peer := connectedNodes(ctx)
	defer owner.Close()
	defer user.Close()
	region, err := owner.Register([]byte("............"), yonder.Read|yonder.Write)
	if err != nil {
		log.Fatal(err)
	}

	lease, err := region.Grant(4, 4, yonder.Write)
	if err != nil {
		log.Fatal(err)
	}
	remote, err := peer.Attach(ctx, lease.Handle())
	if err != nil {
		log.Fatal(err)
	}
	if err := remote.Write(ctx, []byte("mine"), 0); err != nil {
		log.Fatal(err)
	}

	lease.Close()
	err = remote.Write(ctx, []byte("late"), 0)
	fmt.Println("revoked:", errors.Is(err, yonder.ErrRevoked))
	fmt.Printf("%s\n", region.Bytes())
	// Output:
	// revoked: true
	// ....mine....
}

func ExamplePeer_Call() {
	ctx := context.Background()
	owner, user, peer := connectedNodes(ctx)
	defer owner.Close()
	defer user.Close()
	go func() {
		for {
			m, err := owner.Receive(ctx)
			if err != nil {
				return // The node is closed.
			}
			if err := m.Reply(ctx, append([]byte("hello, "), m.Data...)); err != nil {
				log.Print(err)
			}
		}
	}()

	reply, err := peer.Call(ctx, []byte("Ada"))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", reply)
	// Output: hello, Ada
}

// A handle travels as text by any channel, and is good until its region is closed.
func ExampleHandle() {
	ctx := context.Background()
	owner, user, peer := connectedNodes(ctx)
	defer owner.Close()
	defer user.Close()
	region, err := owner.Alloc(4096, yonder.Read)
	if err != nil {
		log.Fatal(err)
	}
	text := region.Handle().String()

	var handle yonder.Handle
	if err := handle.UnmarshalText([]byte(text)); err != nil {
		log.Fatal(err)
	}
	remote, err := peer.Attach(ctx, handle)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(remote.Size(), "bytes to", remote.Access())

	region.Close()
	_, err = peer.Attach(ctx, handle)
	fmt.Println("revoked:", errors.Is(err, yonder.ErrRevoked))
	// Output:
	// 4096 bytes to read
	// revoked: true
}

// A peer on the same host cannot map registered memory, and the path says so.
func ExampleRemote_Path() {
	ctx := context.Background()
	owner, user, peer := connectedNodes(ctx)
	defer owner.Close()
	defer user.Close()
	region, err := owner.Register(make([]byte, 4096), yonder.Read)
	if err != nil {
		log.Fatal(err)
	}
	remote, err := peer.Attach(ctx, region.Handle())
	if err != nil {
		log.Fatal(err)
	}

	path := remote.Path()
	fmt.Println(path.Transport, path.Rung(yonder.Read))
	for _, refusal := range path.Refusals {
		fmt.Printf("%s refused: %s\nfix: %s\n", refusal.Path, refusal.ID, refusal.Fix)
	}
	// Output:
	// shm emulated
	// direct refused: shm-needs-alloc
	// fix: make a whole region with Alloc
}
