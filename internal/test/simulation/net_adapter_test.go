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

// Adapter returns Datagrams with a shortcut that acts as an RDMA adapter. It reads and writes
// the owner's host memory without either engine, and performs batches in any order.
func (n *network) Adapter() transport.Transport {
	return transport.Transport{Name: "verbs", ID: "adapter", Connect: func(_ context.Context, m transport.Negotiation) (*transport.Conn, error) {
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

func (p *pipe) hasRequest() bool { return len(p.requests) > 0 && !p.fenced }

func (p *pipe) takeRequest(i int) request {
	req := p.requests[i]
	p.requests = slices.Delete(p.requests, i, i+1)
	return req
}

func (req request) fail() {
	req.batch.FailAll(req.batch.Interrupted(errs.ErrPeerLost))
	req.batch.Finished()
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

func (a *adapter) Attach(found wire.Answer, _ transport.Link) (transport.Attachment, error) {
	n := a.channel.network
	n.mu.Lock()
	defer n.mu.Unlock()
	return &link{a, direct.ToRegion(n.exported[found.Region])}, nil
}

func (*link) Serves() access.Set      { return access.Read | access.Write }
func (*link) Assists() access.Set     { return 0 }
func (*link) Persists() bool          { return false }
func (l *link) Describe(p *diag.Path) { diag.Raise(p, l.Serves(), diag.Native) }
func (*link) Detach()                 {}

func (a *adapter) StopServing() {
	a.channel.network.mu.Lock()
	defer a.channel.network.mu.Unlock()
	a.channel.in.fenced = true
}

// Close fails the batches in flight. Their writes are already on the wire, so they still land unless the owner has fenced the pipe.
func (a *adapter) Close() {
	c := a.channel
	c.network.mu.Lock()
	var requests []request
	if !a.closed {
		a.closed = true
		requests = c.out.requests
		c.out.requests = nil
	}
	for _, req := range requests {
		if b := req.batch; b.Kind == wire.Write {
			left := &transport.Batch{Kind: b.Kind, Size: b.Size, Offs: slices.Clone(b.Offs), Data: slices.Clone(b.Data), Bufs: slices.Clone(b.Bufs), Finished: func() {}}
			transport.ReplaceSources(left.Bufs)
			c.out.requests = append(c.out.requests, request{left, req.link})
		}
	}
	c.network.mu.Unlock()
	for _, req := range requests {
		req.fail()
	}
}

type link struct {
	*adapter
	region transport.Link
}

func (l *link) Post(b *transport.Batch) *progress.Task {
	c, req := l.channel, request{b, l.region}
	c.network.mu.Lock()
	closed := l.closed
	b.Lane = transport.ShortcutLane
	if !closed {
		c.out.requests = append(c.out.requests, req)
	}
	c.network.mu.Unlock()
	if closed {
		req.fail()
	}
	return nil
}

// Abandon finishes the batch, because an adapter cannot give a buffer back early.
func (l *link) Abandon(b *transport.Batch, _ int) transport.AbandonResult {
	c := l.channel
	c.network.mu.Lock()
	i := slices.IndexFunc(c.out.requests, func(req request) bool { return req.batch == b })
	if i < 0 {
		c.network.mu.Unlock()
		return transport.Finished
	}
	req, fenced := c.out.takeRequest(i), c.out.fenced
	c.network.mu.Unlock()
	if fenced {
		req.fail()
	} else {
		req.link.Post(b)
	}
	return transport.Finished
}
