package check

import (
	"errors"
	"fmt"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/cmd/yonder/internal/scratch"
	"github.com/yonder-rdma/yonder/gpu"
)

// A local is a region of this process, for transfers from region to region.
type local struct {
	*yonder.Region
	kind scratch.Kind
}

const localSize = 1 << 20

// open makes the local regions, which close with the node.
func (e Extras) open(n *yonder.Node) (locals []local, err error) {
	kinds := []scratch.Kind{scratch.Alloc}
	if e.GPU {
		if _, missing := gpu.Devices(); missing == nil {
			kinds = append(kinds, scratch.GPU)
		}
	}
	for _, kind := range kinds {
		r, err := scratch.Make(n, kind, "", localSize)
		if err != nil {
			return nil, err
		}
		locals = append(locals, local{r, kind})
	}
	if e.From == "" {
		return locals, nil
	}
	r, err := n.MapFile(e.From, yonder.Read)
	return append(locals, local{r, scratch.File}), err
}

func (t trial) regions() (err error) {
	for _, l := range t.locals {
		if failed := t.exchange(l); failed != nil {
			err = errors.Join(err, fmt.Errorf("with a local %s: %w", l.kind, failed))
		}
		if l.kind != scratch.Alloc {
			t.result.Local = append(t.result.Local, Local{l.kind, withoutOwnRefusals(t.PathWith(l.Region))})
		}
	}
	return err
}

// exchange sends the first half of a local region to the server, and reads it back into the second half. A file is never written.
func (t trial) exchange(l local) error {
	q := t.node.NewQueue()
	defer q.Close()
	own := l.Remote()
	n := min(l.Size(), localSize/2)
	sent, got := random(int(n)), make([]byte, n)
	if l.kind == scratch.File {
		q.WriteRegion(t.Remote, 8, l.Region, 0, n)
		q.Fence()
		q.Read(own, sent, 0)
		q.Read(t.Remote, got, 8)
	} else {
		q.Write(own, sent, 0)
		q.Fence()
		q.WriteRegion(t.Remote, 8, l.Region, 0, n)
		q.Fence()
		q.ReadRegion(t.Remote, 8, l.Region, n, n)
		q.Fence()
		q.Read(own, got, n)
	}
	if err := q.Wait(t.ctx); err != nil {
		return err
	}
	return same("region to region", got, sent)
}
