package fabric

import (
	"testing"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// A recorder is an endpoint that notes the remote address of each post.
type recorder struct {
	ofi.Endpoint
	addresses []uint64
}

func (r *recorder) Post(op *ofi.Op) error {
	r.addresses = append(r.addresses, op.Address)
	return nil
}

func TestATransferThatTheProviderHadNoRoomForIsNotPostedOnceCancelled(t *testing.T) {
	p, provider := withoutProvider(new(tape)), new(recorder)
	p.methods[access.Write], p.outlet = byDevice, &pipe{peer: p}
	e := &end{endpoint: &endpoint{Endpoint: provider, posted: map[uintptr]*post{}}, pipe: p.outlet, transfers: map[uint64]*transfer{}}
	l := &link{peer: p, key: &key{flying: 2}}
	var jobs [2]*job
	for i := range jobs {
		b := &transport.Batch{Kind: wire.Write, Size: 8, Offs: []uint64{0}}
		jobs[i] = &job{Batch: b, link: l, total: 8, issued: 8, flying: 1, held: 1}
		e.newTransfer(jobs[i], make([]byte, 8)).request(access.Write, nil, 1, wire.Place{}, uint64(i))
	}
	e.pump()
	jobs[0].Cancelling.Store(true)
	e.room = depth
	e.pump()
	if len(provider.addresses) != 1 || provider.addresses[0] != 1 || jobs[0].held != 0 {
		t.Errorf("it has posted to %v, and holds %d buffers of the cancelled job", provider.addresses, jobs[0].held)
	}
}
