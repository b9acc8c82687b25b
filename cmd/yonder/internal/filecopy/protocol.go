// Package filecopy copies whole files to and from `yonder serve`.
//
// For each copy the server allocates a staging region of a few slots. The client moves chunks
// to or from the slots with one-sided operations, and calls on the server to move each between
// its slot and the file. So the data takes the best path, and memory use does not grow with the file.
package filecopy

import (
	"context"
	"io/fs"
	"sync"
	"sync/atomic"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/cmd/yonder/internal/rpc"
)

const (
	slots = 4
	chunk = 4 << 20
	// maxName is Linux's limit on a path.
	maxName = 4096
)

var method = rpc.Method[request, reply]{Name: "cp"}

// These are the steps of a copy. A connection has one copy under way at a time.
const (
	stepGet    = "get"    // begin to read Name
	stepPut    = "put"    // begin to write Name, or Base within it if it is a folder
	stepFill   = "fill"   // begin to overwrite the published region Name
	stepPass   = "pass"   // move the N bytes at Off in the file to or from the offset At in the staging region
	stepFinish = "finish" // compare Sum if the server writes, and end
)

// A request asks for one step. Names are bytes, because a JSON string cannot hold every file name.
type request struct {
	Step string      `json:"step"`
	Name []byte      `json:"name,omitempty"`
	Base []byte      `json:"base,omitempty"`
	Size int64       `json:"size,omitempty"`
	Mode fs.FileMode `json:"mode,omitempty"`
	At   int64       `json:"at,omitempty"`
	Off  int64       `json:"off,omitempty"`
	N    int64       `json:"n,omitempty"`
	Sum  uint32      `json:"sum,omitempty"`
}

type reply struct {
	Staging yonder.Handle `json:"staging,omitzero"`
	Name    []byte        `json:"name,omitempty"`
	Size    int64         `json:"size,omitempty"`
	Mode    fs.FileMode   `json:"mode,omitempty"`
	Sum     uint32        `json:"sum,omitempty"`
	Durable bool          `json:"durable,omitempty"`
}

// stagingSize returns the size of the staging region, and of the client's buffer, for a file of the given size.
func stagingSize(size int64) int64 { return min(max(size, 1), slots*chunk) }

// eachChunk calls f for the n bytes at off of every chunk of a file, and returns the first error.
// It has one goroutine for each slot, whose offset in the staging region is at.
func eachChunk(ctx context.Context, size int64, f func(ctx context.Context, at, off, n int64) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var next atomic.Int64
	var workers sync.WaitGroup
	for at := int64(0); at < stagingSize(size); at += chunk {
		workers.Go(func() {
			// Each goroutine begins with the chunk at its own slot's offset, because a short file's last slot is short too.
			for off := at; off < size && ctx.Err() == nil; off = slots*chunk + next.Add(chunk) - chunk {
				if err := f(ctx, at, off, min(chunk, size-off)); err != nil {
					fail(err)
				}
			}
		})
	}
	workers.Wait()
	return context.Cause(ctx)
}
