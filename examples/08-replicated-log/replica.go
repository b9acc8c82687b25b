package main

import (
	"context"
	"errors"
	"io/fs"

	"github.com/yonder-rdma/yonder"
)

// A replica's file has the highest epoch that it has promised, and then the log.
const (
	logStart = 4096
	logSize  = 1 << 20
)

// A replica only decides who may write its log. A leader asks with a Call that
// holds its epoch, and gets the handle of a grant. The reply is empty if a later leader has already asked.
type replica struct {
	node  *yonder.Node
	file  *yonder.Region
	grant *yonder.Region
}

func openReplica(ctx context.Context, path string) (*replica, error) {
	listening := config
	listening.Listen = "127.0.0.1:0"
	node, err := yonder.Open(listening)
	if err != nil {
		return nil, err
	}
	const rights = yonder.Read | yonder.Write | yonder.Atomic
	file, err := node.MapFile(path, rights)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = node.CreateFile(path, logStart+logSize, rights)
	}
	if err == nil {
		err = file.Remote().Persist(ctx, 0, logStart) // This fails at once if the file is not on a disk.
	}
	if err != nil {
		node.Close()
		return nil, err
	}
	r := &replica{node: node, file: file}
	go r.serve(ctx)
	return r, nil
}

// serve answers leaders until the node is closed.
func (r *replica) serve(ctx context.Context) {
	for {
		call, err := r.node.Receive(ctx)
		if err != nil {
			return
		}
		handle, err := r.promise(ctx, call.Data)
		if err != nil {
			call.From.Close() // The leader will try again.
			continue
		}
		_ = call.Reply(ctx, handle)
	}
}

// promise durably records a leader's epoch, and moves the right to write the log to that leader.
func (r *replica) promise(ctx context.Context, request []byte) (handle []byte, err error) {
	if len(request) != 8 {
		return nil, errors.New("the request is not an epoch")
	}
	epoch := le.Uint64(request)
	own := r.file.Remote()
	if promised, err := own.Load(ctx, 0); err != nil || epoch < promised {
		return nil, err
	}
	// This fences the old leader. Once Close returns, none of its writes can land, even one that is already on its way.
	if r.grant != nil {
		r.grant.Close()
	}
	// A power cut cannot tear an aligned word.
	if err := errors.Join(own.Store(ctx, 0, epoch), own.Persist(ctx, 0, 8)); err != nil {
		return nil, err
	}
	r.grant, err = r.file.Grant(logStart, logSize, yonder.Read|yonder.Write)
	if err != nil {
		return nil, err
	}
	return r.grant.Handle().MarshalBinary()
}

func (r *replica) close() { r.node.Close() }
