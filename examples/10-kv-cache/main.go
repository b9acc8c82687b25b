// This example shows a KV cache moved from one GPU to another: a post for each of
// its scattered blocks, a message that follows them, and one wait.
package main

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/gpu"
)

const block, pool, used = 32 << 10, 2048, 1000

func main() {
	ctx := context.Background()
	decoder := must(yonder.Open(yonder.Config{Listen: "127.0.0.1:0"}))
	defer decoder.Close()
	theirs := must(gpu.Alloc(decoder, 0, pool*block, yonder.Read|yonder.Write))
	check(theirs.Publish("kv"))

	prefill := must(yonder.Open(yonder.Config{}))
	defer prefill.Close()
	// gpu.Register would adopt a pool that an inference engine has allocated.
	ours := must(gpu.Alloc(prefill, 0, pool*block, yonder.Write))
	peer := must(prefill.Dial(ctx, decoder.Addr()))
	remote := must(peer.Lookup(ctx, "kv"))

	// Each side has the request's blocks wherever it had room.
	from, to := rand.Perm(pool)[:used], rand.Perm(pool)[:used]
	contents := func(i int) []byte { return bytes.Repeat([]byte{byte(i), byte(i >> 8)}, block/2) }
	for i, at := range from {
		check(ours.Remote().Write(ctx, contents(i), int64(at*block)))
	}

	queue := prefill.NewQueue()
	defer queue.Close()
	// If a kernel were still computing them, gpu.After(queue, event) would go here.
	for i := range from {
		queue.WriteRegion(remote, int64(to[i]*block), ours, int64(from[i]*block), block)
	}
	queue.Send(peer, []byte("request 7"))
	check(queue.Wait(ctx))

	// Once the message is here, the decoder's kernels see the blocks.
	request, got, intact := must(decoder.Receive(ctx)), make([]byte, block), 0
	for i, at := range to {
		check(theirs.Remote().Read(ctx, got, int64(at*block)))
		if bytes.Equal(got, contents(i)) {
			intact++
		}
	}
	fmt.Printf("the decoder has %d blocks of %s\n", intact, request.Data)
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
