// Package scratch lets `yonder check` and `yonder bench` borrow memory from
// `yonder serve`, so that they never touch what it publishes.
package scratch

import (
	"context"
	"encoding/json"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/cmd/yonder/internal/rpc"
)

// A Kind is a way of making a region.
type Kind string

// The kinds.
const (
	Alloc    Kind = "alloc"
	Register Kind = "register"
	File     Kind = "file"
	// NICAtomics is Alloc with the option yonder.NICAtomics.
	NICAtomics Kind = "nic-atomics"
	// GPU is memory of the first GPU, and has no atomics.
	GPU Kind = "gpu"
)

// A request asks the server for one thing. An empty one asks only for the reply's CPU time.
type request struct {
	Kind    Kind            `json:"kind,omitempty"`
	Size    int64           `json:"size,omitempty"`
	Release *yonder.Handle  `json:"release,omitempty"`
	Echo    bool            `json:"echo,omitempty"` // return the digest of the caller's last message
	Run     json.RawMessage `json:"run,omitempty"`
	Sync    time.Duration   `json:"sync_ns,omitempty"` // time durable writes of Size bytes for this long
}

type reply struct {
	Error  string          `json:"error,omitempty"`
	Handle yonder.Handle   `json:"handle,omitzero"`
	Digest []byte          `json:"digest,omitempty"`
	Result json.RawMessage `json:"result,omitempty"`
	Sync   time.Duration   `json:"sync_ns,omitempty"`
	CPU    time.Duration   `json:"cpu_ns"` // the processor time that the server has used
}

func call(ctx context.Context, p *yonder.Peer, req request) (reply, error) {
	// Only a measurement or a loan may take long.
	if req.Run == nil && req.Sync == 0 && req.Kind == "" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, rpc.QuickTimeout)
		defer cancel()
	}
	return rpc.Call[reply](ctx, p, "", req)
}

// A Loan is a region that the server has made for one client. It ends with Release, or with the connection.
type Loan struct {
	*yonder.Remote
	peer   *yonder.Peer
	handle yonder.Handle
}

// Borrow has the server make a region of zeros with all rights.
func Borrow(ctx context.Context, p *yonder.Peer, kind Kind, size int64) (*Loan, error) {
	// A loan may have to wait for others to end, so a quick request first shows that the peer is a server.
	if _, err := CPU(ctx, p); err != nil {
		return nil, err
	}
	rep, err := call(ctx, p, request{Kind: kind, Size: size})
	if err != nil {
		return nil, err
	}
	r, err := p.Attach(ctx, rep.Handle)
	if err != nil {
		return nil, err
	}
	return &Loan{r, p, rep.Handle}, nil
}

// Release has the server close the region.
func (l *Loan) Release(ctx context.Context) error {
	_, err := call(ctx, l.peer, request{Release: &l.handle})
	return err
}

// Echo returns the SHA-256 of the last message that was sent to the server p with Send.
func Echo(ctx context.Context, p *yonder.Peer) ([]byte, error) {
	rep, err := call(ctx, p, request{Echo: true})
	return rep.Digest, err
}

// CPU returns the processor time that the server has used.
func CPU(ctx context.Context, p *yonder.Peer) (time.Duration, error) {
	rep, err := call(ctx, p, request{})
	return rep.CPU, err
}

// LocalSync has the server repeat a write of size bytes and an fdatasync for the given time, and returns their mean duration.
func LocalSync(ctx context.Context, p *yonder.Peer, size int64, over time.Duration) (time.Duration, error) {
	rep, err := call(ctx, p, request{Size: size, Sync: over})
	return rep.Sync, err
}

// Run has the server give job to its Runner, and returns the result.
func Run(ctx context.Context, p *yonder.Peer, job json.RawMessage) (json.RawMessage, error) {
	rep, err := call(ctx, p, request{Run: job})
	return rep.Result, err
}
