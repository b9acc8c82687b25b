// Package scratch lets `yonder check` and `yonder bench` borrow memory from
// `yonder serve`, so that they never touch what it publishes.
package scratch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// A Kind is a way of making a region.
type Kind string

// The kinds.
const (
	Alloc    Kind = "alloc"
	Register Kind = "register"
	File     Kind = "file"
	// NICAtomics is Alloc with that option.
	NICAtomics Kind = "nic-atomics"
	// GPU is memory of the first GPU, and has no atomics.
	GPU Kind = "gpu"
)

// A request is a Call to the server, with one of its parts set.
type request struct {
	Kind    Kind            `json:"kind,omitempty"`
	Size    int64           `json:"size,omitempty"`
	Release *yonder.Handle  `json:"release,omitempty"`
	Echo    bool            `json:"echo,omitempty"` // the last message that the caller sent
	Run     json.RawMessage `json:"run,omitempty"`
	Sync    time.Duration   `json:"sync_ns,omitempty"` // for how long to time durable writes of Size bytes
}

type reply struct {
	Error  string          `json:"error,omitempty"`
	Handle yonder.Handle   `json:"handle,omitzero"`
	Digest []byte          `json:"digest,omitempty"`
	Result json.RawMessage `json:"result,omitempty"`
	Sync   time.Duration   `json:"sync_ns,omitempty"`
	CPU    time.Duration   `json:"cpu_ns"` // that the server has used
}

// patience is how long a server may take over anything but a measurement or a loan.
const patience = 20 * time.Second

func call(ctx context.Context, p *yonder.Peer, req request) (rep reply, err error) {
	if req.Run == nil && req.Sync == 0 && req.Kind == "" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, patience)
		defer cancel()
	}
	text, err := json.Marshal(req)
	if err == nil {
		text, err = p.Call(ctx, text)
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded) || err == nil && json.Unmarshal(text, &rep) != nil:
		return rep, fmt.Errorf("%s is a Yonder node, but does not answer as `yonder serve` does", p.Addr())
	case rep.Error != "":
		return rep, fmt.Errorf("%s says: %s", p.Addr(), sanitize.Text(rep.Error))
	}
	return rep, err
}

// A Loan is a region of the server's. It ends with Release, or with the connection.
type Loan struct {
	*yonder.Remote
	peer   *yonder.Peer
	handle yonder.Handle
}

// Borrow has the server make a region of zeros with all rights.
func Borrow(ctx context.Context, p *yonder.Peer, kind Kind, size int64) (*Loan, error) {
	// A loan may have to wait for others to end, so a request that takes no time shows first that this is a server.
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

// Echo returns the SHA-256 of the last message that the server had from p by Send.
func Echo(ctx context.Context, p *yonder.Peer) ([]byte, error) {
	rep, err := call(ctx, p, request{Echo: true})
	return rep.Digest, err
}

// CPU returns the processor time that the server has used.
func CPU(ctx context.Context, p *yonder.Peer) (time.Duration, error) {
	rep, err := call(ctx, p, request{})
	return rep.CPU, err
}

// LocalSync returns what a write of size bytes and an fdatasync take the server, as the mean over a time.
func LocalSync(ctx context.Context, p *yonder.Peer, size int64, over time.Duration) (time.Duration, error) {
	rep, err := call(ctx, p, request{Size: size, Sync: over})
	return rep.Sync, err
}

// Run has the server give job to its Runner, and returns the result.
func Run(ctx context.Context, p *yonder.Peer, job json.RawMessage) (json.RawMessage, error) {
	rep, err := call(ctx, p, request{Run: job})
	return rep.Result, err
}
