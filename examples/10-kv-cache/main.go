// This example shows how a prefill node sends a KV cache from its GPU to a decoder's. It posts
// one write for each scattered block and a message that follows them, and then waits once.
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

const (
	blockSize  = 32 << 10
	poolBlocks = 2048 // the blocks in each GPU's pool
	usedBlocks = 1000 // the blocks of one request
)

func main() {
	ctx := context.Background()
	decoder := must(yonder.Open(yonder.Config{Listen: "127.0.0.1:0"}))
	defer decoder.Close()
	decoderPool := must(gpu.Alloc(decoder, 0, poolBlocks*blockSize, yonder.Read|yonder.Write))
	check(decoderPool.Publish("kv"))

	prefill := must(yonder.Open(yonder.Config{}))
	defer prefill.Close()
	// gpu.Register would adopt a pool that an inference engine has allocated.
	prefillPool := must(gpu.Alloc(prefill, 0, poolBlocks*blockSize, yonder.Write))
	peer := must(prefill.Dial(ctx, decoder.Addr()))
	remote := must(peer.Lookup(ctx, "kv"))

	// The request's blocks lie at different places in the two pools.
	from, to := rand.Perm(poolBlocks)[:usedBlocks], rand.Perm(poolBlocks)[:usedBlocks]
	contents := func(i int) []byte { return bytes.Repeat([]byte{byte(i), byte(i >> 8)}, blockSize/2) }
	for i, at := range from {
		check(prefillPool.Remote().Write(ctx, contents(i), int64(at*blockSize)))
	}

	queue := prefill.NewQueue()
	defer queue.Close()
	// If a kernel were still computing the blocks, gpu.After(queue, event) would go here.
	for i := range from {
		queue.WriteRegion(remote, int64(to[i]*blockSize), prefillPool, int64(from[i]*blockSize), blockSize)
	}
	queue.Send(peer, []byte("request 7"))
	check(queue.Wait(ctx))

	// Once the message has arrived, the decoder's kernels see the blocks.
	request := must(decoder.Receive(ctx))
	got := make([]byte, blockSize)
	intact := 0
	for i, at := range to {
		check(decoderPool.Remote().Read(ctx, got, int64(at*blockSize)))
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
