package simulation

import (
	"context"
	"slices"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/transport/direct"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// Adapter returns Datagrams with a shortcut that reads and writes the owner's
// host memory, batch by batch in any order, past both engines.
func (n *network) Adapter() transport.Transport {
	return transport.Transport{Name: "verbs", ID: "adapter", Connect: func(_ context.Context, m transport.Meeting) (*transport.Conn, error) {
		c := n.openChannel(m)
		return &transport.Conn{Channel: c, Failed: c.failed, Shortcut: &adapter{channel: c}}, nil
	}}
}

type adapter struct {
	channel *channel
	closed  bool
}

// A request is a batch on its way to a region.
type request struct {
	batch *transport.Batch
	link  transport.Link
}

func (w *pipe) hasRequest() bool { return len(w.requests) > 0 && !w.fenced }

func (w *pipe) takeRequest(i int) request {
	e := w.requests[i]
	w.requests = slices.Delete(w.requests, i, i+1)
	return e
}

func (e request) fail() {
	e.batch.FailAll(e.batch.Interrupted(errs.ErrPeerLost))
	e.batch.Finished()
}

func (*adapter) Rung() diag.Rung { return diag.Native }
func (*adapter) Revoke(uint64)   {}

func (a *adapter) Export(r *region.Region) ([]byte, error) {
	if r.Memory.GPU != nil {
		return nil, diag.Finding{ID: "gpu-no-gpudirect"}
	}
	n := a.channel.network
	n.mu.Lock()
	defer n.mu.Unlock()
	n.exported[r.ID] = r
	return []byte{1}, nil
}

func (a *adapter) Attach(found wire.Answer, _ transport.Link) (*transport.Attachment, error) {
	n := a.channel.network
	n.mu.Lock()
	defer n.mu.Unlock()
	return &transport.Attachment{
		Serves: access.Read | access.Write, Link: &link{a, direct.ToRegion(n.exported[found.Region])},
		Describe: func(p *diag.Path) { p.Read, p.Write = diag.Native, diag.Native }, Detach: func() {},
	}, nil
}

func (a *adapter) Deafen() {
	a.channel.network.mu.Lock()
	defer a.channel.network.mu.Unlock()
	a.channel.in.fenced = true
}

// Close fails what is under way. The writes among that have left already, and arrive unless the owner is fenced.
func (a *adapter) Close() {
	c := a.channel
	c.network.mu.Lock()
	var requests []request
	if !a.closed {
		a.closed = true
		requests = c.out.requests
		c.out.requests = nil
	}
	for _, e := range requests {
		if b := e.batch; b.Kind == wire.Write {
			left := &transport.Batch{Kind: b.Kind, Size: b.Size, Offs: slices.Clone(b.Offs), Data: slices.Clone(b.Data), Bufs: slices.Clone(b.Bufs), Finished: func() {}}
			transport.ReplaceSources(left.Bufs)
			c.out.requests = append(c.out.requests, request{left, e.link})
		}
	}
	c.network.mu.Unlock()
	for _, e := range requests {
		e.fail()
	}
}

type link struct {
	*adapter
	region transport.Link
}

func (l *link) Post(b *transport.Batch) *progress.Task {
	c, e := l.channel, request{b, l.region}
	c.network.mu.Lock()
	closed := l.closed
	b.Lane = transport.ShortcutLane
	if !closed {
		c.out.requests = append(c.out.requests, e)
	}
	c.network.mu.Unlock()
	if closed {
		e.fail()
	}
	return nil
}

// Abandon finishes the batch, since an adapter cannot be made to let go of a buffer.
func (l *link) Abandon(b *transport.Batch, _ int) transport.Fate {
	c := l.channel
	c.network.mu.Lock()
	i := slices.IndexFunc(c.out.requests, func(e request) bool { return e.batch == b })
	if i < 0 {
		c.network.mu.Unlock()
		return transport.Finished
	}
	e, fenced := c.out.takeRequest(i), c.out.fenced
	c.network.mu.Unlock()
	if fenced {
		e.fail()
	} else {
		e.link.Post(b)
	}
	return transport.Finished
}
