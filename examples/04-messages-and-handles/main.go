// This example shows messages, and a region that is passed by its handle instead of a name. The user
// asks for a buffer, and the owner replies with a handle. The user fills the buffer, and sends "done".
package main

import (
	"context"
	"fmt"
	"log"
	"strconv"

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

	// Whichever side fails first cancels the other.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	uploaded := make(chan struct{})
	go func() {
		defer close(uploaded)
		if err := upload(ctx, owner.Addr(), []byte("a large payload")); err != nil {
			cancel(err)
		}
	}()
	if err := accept(ctx, owner); err != nil {
		cancel(err)
	}
	<-uploaded
	return context.Cause(ctx)
}

// accept is the owner's side of one upload.
func accept(ctx context.Context, owner *yonder.Node) error {
	call, err := owner.Receive(ctx)
	if err != nil {
		return err
	}
	size, err := strconv.ParseInt(string(call.Data), 10, 64)
	if err != nil {
		return err
	}
	fmt.Println("the owner is asked for", size, "bytes")
	region, err := owner.Alloc(size, yonder.Write)
	if err != nil {
		return err
	}
	defer region.Close()
	handle, err := region.Handle().MarshalBinary()
	if err != nil {
		return err
	}
	if err := call.Reply(ctx, handle); err != nil {
		return err
	}

	notice, err := owner.Receive(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("the owner hears %q and finds %q\n", notice.Data, region.Bytes())
	return nil
}

// upload is the user's side.
func upload(ctx context.Context, addr string, payload []byte) error {
	user, err := yonder.Open(yonder.Config{})
	if err != nil {
		return err
	}
	defer user.Close()
	peer, err := user.Dial(ctx, addr)
	if err != nil {
		return err
	}
	reply, err := peer.Call(ctx, []byte(strconv.Itoa(len(payload))))
	if err != nil {
		return err
	}
	var handle yonder.Handle
	if err := handle.UnmarshalBinary(reply); err != nil {
		return err
	}
	remote, err := peer.Attach(ctx, handle)
	if err != nil {
		return err
	}

	// A queue's Send waits for the operations posted before it, so "done" arrives after the data or not at all.
	q := user.NewQueue()
	defer q.Close()
	q.Write(remote, payload, 0)
	q.Send(peer, []byte("done"))
	return q.Wait(ctx)
}
