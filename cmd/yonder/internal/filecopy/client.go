package filecopy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/cmd/yonder/internal/rpc"
)

// A Client copies files to and from Peer. After a failed copy, close Peer so that the server drops its half.
type Client struct {
	Node *yonder.Node
	Peer *yonder.Peer
	// Progress, if set, is called after each chunk, by one goroutine at a time.
	Progress func(moved, size int64)
	// InPlace makes the copy overwrite the start of a published region, or of a local block device.
	InPlace bool
}

// A Result describes a finished copy.
type Result struct {
	Name    string // the destination's name on the host that has it
	Size    int64
	Sum     uint32 // the file's CRC-32C
	Durable bool   // false if the destination is in memory, as on tmpfs
	Path    yonder.Path
}

// Put copies a local file to the server.
func (c *Client) Put(ctx context.Context, local, remote string) (res Result, err error) {
	src, err := openSource(os.OpenFile, local, true)
	if err != nil {
		return res, err
	}
	defer src.close()
	first := stepPut
	if c.InPlace {
		first = stepFill
	}
	begun, staging, err := c.begin(ctx, request{Step: first, Name: []byte(remote), Base: []byte(filepath.Base(local)), Size: src.size, Mode: src.mode})
	if err != nil {
		return res, err
	}
	defer staging.Close()
	res = Result{Name: string(begun.Name), Size: src.size}
	err = c.moveChunks(ctx, src.size, func(ctx context.Context, b []byte, step request) error {
		err := src.readChunk(b, step.Off)
		if err == nil {
			err = staging.Write(ctx, b, step.At)
		}
		if err == nil {
			_, err = method.Call(ctx, c.Peer, step)
		}
		return err
	})
	res.Path = staging.Path()
	if err == nil {
		res.Sum, err = src.finalSum(ctx)
	}
	if err != nil {
		return res, err
	}
	finished, err := method.Call(ctx, c.Peer, request{Step: stepFinish, Sum: res.Sum})
	res.Durable = finished.Durable
	if errors.Is(err, yonder.ErrUncertain) && !c.InPlace {
		err = fmt.Errorf("the destination is either complete or unchanged: %w", err)
	}
	return res, err
}

// Get copies a file or a published region from the server.
func (c *Client) Get(ctx context.Context, remote, local string) (res Result, err error) {
	begun, staging, err := c.begin(ctx, request{Step: stepGet, Name: []byte(remote)})
	if err != nil {
		return res, err
	}
	defer staging.Close()
	if target, err := filepath.EvalSymlinks(local); err == nil && !strings.HasSuffix(local, "/") {
		local = target // Like cp(1), Get writes to the target of a symbolic link.
	}
	var dst *sink
	if c.InPlace {
		dst, err = deviceSink(local, begun.Size)
	} else {
		dst, err = openSink(os.OpenFile, local, path.Base(remote), begun.Size, begun.Mode, nil)
	}
	if err != nil {
		return res, err
	}
	defer dst.close()
	err = c.moveChunks(ctx, dst.size, func(ctx context.Context, b []byte, step request) error {
		_, err := method.Call(ctx, c.Peer, step)
		if err == nil {
			err = staging.Read(ctx, b, step.At)
		}
		if err == nil {
			err = dst.writeChunk(b, step.Off)
		}
		return err
	})
	res = Result{Name: dst.name, Size: dst.size, Durable: dst.durable, Path: staging.Path()}
	if err != nil {
		return res, err
	}
	finished, err := method.Call(ctx, c.Peer, request{Step: stepFinish})
	res.Sum = finished.Sum
	if err == nil {
		err = dst.commit(res.Sum)
	}
	return res, err
}

// begin sends a copy's first step, and attaches the server's staging region.
func (c *Client) begin(ctx context.Context, req request) (rep reply, staging *yonder.Remote, err error) {
	rep, err = method.Call(ctx, c.Peer, req)
	if err != nil {
		return rep, nil, err
	}
	if rep.Size < 0 {
		return rep, nil, rpc.NotAServer(c.Peer)
	}
	staging, err = c.Peer.Attach(ctx, rep.Staging)
	return rep, staging, err
}

// moveChunks calls move for every chunk, with a buffer for it, and returns the first error.
func (c *Client) moveChunks(ctx context.Context, size int64, move func(ctx context.Context, b []byte, step request) error) error {
	// The buffer is a region, so that an adapter can use it without a copy.
	buffer, err := c.Node.Alloc(stagingSize(size), 0)
	if err != nil {
		return err
	}
	defer buffer.Close()
	var mu sync.Mutex
	var moved int64
	return eachChunk(ctx, size, func(ctx context.Context, at, off, n int64) error {
		err := move(ctx, buffer.Bytes()[at:][:n], request{Step: stepPass, At: at, Off: off, N: n})
		if err == nil && c.Progress != nil {
			mu.Lock()
			defer mu.Unlock()
			moved += n
			c.Progress(moved, size)
		}
		return err
	})
}
