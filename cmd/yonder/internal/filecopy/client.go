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
	"sync/atomic"
	"time"

	"github.com/yonder-rdma/yonder"
)

// patience is how long a node may take to show that it is a server.
const patience = 20 * time.Second

// A Client makes one copy over its peer. If that fails, the server lets go when the peer is closed.
type Client struct {
	Node *yonder.Node
	Peer *yonder.Peer
	// Progress, if set, is called from several goroutines.
	Progress func(moved, size int64)
	// InPlace has it overwrite the start of a published region, or of a local block device.
	InPlace bool
}

// A Result describes a finished copy.
type Result struct {
	Name    string // of the destination, at its end
	Size    int64
	Sum     uint32 // the file's CRC-32C
	Durable bool   // it is not on tmpfs or the like
	Path    yonder.Path
}

// Put copies a local file to the server.
func (c *Client) Put(ctx context.Context, local, remote string) (res Result, err error) {
	src, err := openSource(os.OpenFile, local, true)
	if err != nil {
		return res, err
	}
	defer src.close()
	first := put
	if c.InPlace {
		first = fill
	}
	begun, staging, err := c.begin(ctx, request{Step: first, Name: []byte(remote), Base: []byte(filepath.Base(local)), Size: src.size, Mode: src.mode})
	if err != nil {
		return res, err
	}
	defer staging.Close()
	res = Result{Name: string(begun.Name), Size: src.size}
	err = c.pump(ctx, src.size, func(ctx context.Context, b []byte, step request) error {
		err := src.pass(b, step.Off)
		if err == nil {
			err = staging.Write(ctx, b, step.At)
		}
		if err == nil {
			_, err = call(ctx, c.Peer, step)
		}
		return err
	})
	res.Path = staging.Path()
	if err == nil {
		res.Sum, err = src.seal(ctx)
	}
	if err != nil {
		return res, err
	}
	finished, err := call(ctx, c.Peer, request{Step: finish, Sum: res.Sum})
	res.Durable = finished.Durable
	if errors.Is(err, yonder.ErrUncertain) && !c.InPlace {
		err = fmt.Errorf("the destination is either whole or as it was: %w", err)
	}
	return res, err
}

// Get copies a file or a published region from the server.
func (c *Client) Get(ctx context.Context, remote, local string) (res Result, err error) {
	begun, staging, err := c.begin(ctx, request{Step: get, Name: []byte(remote)})
	if err != nil {
		return res, err
	}
	defer staging.Close()
	if target, err := filepath.EvalSymlinks(local); err == nil && !strings.HasSuffix(local, "/") {
		local = target // As cp does, it writes where a link leads.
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
	err = c.pump(ctx, dst.size, func(ctx context.Context, b []byte, step request) error {
		_, err := call(ctx, c.Peer, step)
		if err == nil {
			err = staging.Read(ctx, b, step.At)
		}
		if err == nil {
			err = dst.pass(b, step.Off)
		}
		return err
	})
	res = (Result{Name: dst.name, Size: dst.size, Durable: dst.durable, Path: staging.Path()})
	if err != nil {
		return res, err
	}
	finished, err := call(ctx, c.Peer, request{Step: finish})
	res.Sum = finished.Sum
	if err == nil {
		err = dst.commit(res.Sum)
	}
	return res, err
}

func (c *Client) begin(ctx context.Context, req request) (rep reply, staging *yonder.Remote, err error) {
	// Waiting for a turn or allocating a large file may take long, so a step that takes no time goes first.
	probe, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if _, err := call(probe, c.Peer, request{Step: pass}); errors.Is(err, context.DeadlineExceeded) {
		return rep, nil, notAServer(c.Peer)
	}
	if rep, err = call(ctx, c.Peer, req); err != nil {
		return rep, nil, err
	} else if rep.Size < 0 {
		return rep, nil, notAServer(c.Peer)
	}
	staging, err = c.Peer.Attach(ctx, rep.Staging)
	return rep, staging, err
}

// pump has a goroutine for each slot move the chunks, and returns the first error.
func (c *Client) pump(ctx context.Context, size int64, move func(ctx context.Context, b []byte, step request) error) error {
	// A region, so that an adapter can use it as it is.
	buffer, err := c.Node.Alloc(min(max(size, 1), slots*chunk), 0)
	if err != nil {
		return err
	}
	defer buffer.Close()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var next, moved atomic.Int64
	var movers sync.WaitGroup
	for at := int64(0); at < buffer.Size(); at += chunk {
		movers.Go(func() {
			// Each begins with the chunk at its slot, since a short file's last slot is short too.
			for off := at; off < size && ctx.Err() == nil; off = slots*chunk + next.Add(chunk) - chunk {
				n := min(chunk, size-off)
				if err := move(ctx, buffer.Bytes()[at:][:n], request{Step: pass, At: at, Off: off, N: n}); err != nil {
					fail(err)
				} else if c.Progress != nil {
					c.Progress(moved.Add(n), size)
				}
			}
		})
	}
	movers.Wait()
	return context.Cause(ctx)
}
