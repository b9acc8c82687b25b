// Package transport holds the interfaces between the core and the ways of reaching a peer.
//
// A transport has to supply only streams, or a channel of messages from which
// the engine makes streams. That is enough for the whole contract. It may add
// a Shortcut, for the regions that it can reach without the owner's engine.
package transport

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"time"

	"github.com/yonder-rdma/yonder/internal/access"
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/memory"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/stats"
	"github.com/yonder-rdma/yonder/internal/wire"
	"github.com/yonder-rdma/yonder/internal/wire/aead"
)

// Names are what users may call the transports.
var Names = []string{"shm", "verbs", "fabric", "tcp"}

// A Transport is one way of reaching a peer.
type Transport struct {
	// Name is what users call it. Several transports may share one.
	Name string
	// ID tells it from all others in the protocol.
	ID string
	// Confidential says that it can keep data from whoever reads the network, as Encrypt requires.
	Confidential bool
	// Connect runs at both ends at once. An error should hold a finding.
	Connect func(context.Context, Meeting) (*Conn, error)
	// Arbitrate, if set, gives a new region an arbiter where a device calls for one.
	Arbitrate func(*region.Region)
	// Close, if set, follows the end of the node's sessions and regions.
	Close func()
}

// A Node is what a transport may use of the node that it serves.
type Node struct {
	Regions       *region.Table
	Workers       *progress.Pool
	Log           *slog.Logger
	Ledger        *stats.Ledger // or nil
	Timeout       time.Duration
	RequireNative access.Set
	Devices       []Choice // nil allows all
	// Provider is the one of libfabric's that the user has named, or "".
	Provider string
	// Listed are the transports, if the user has named them.
	Listed []string
}

// Impaired logs and counts a fallback that no trial and no lookup has shown.
func (n *Node) Impaired(peer, path string, cause diag.Finding) {
	n.Log.Warn("a path is impaired", "peer", peer, "path", path, "cause", cause)
	n.Ledger.Fallback(diag.Refusal{Path: path, Finding: cause})
}

// MinPatience keeps a short PeerTimeout from making a busy link look dead.
const MinPatience = 200 * time.Millisecond

// Patience is how long a device may go without progress. It leaves time to try another way before the peer counts as lost.
func (n *Node) Patience() time.Duration { return max(n.Timeout/4, MinPatience) }

// A Meeting is what the control connection offers to one call of Connect, which negotiates a transport with the other end.
type Meeting interface {
	// Dialled reports whether this is the end that dialled.
	Dialled() bool
	// Plaintext reports whether both ends allow data to cross an ordinary network in the clear.
	Plaintext() bool
	// Swap sends mine and returns what the other end gave to its Swap. It fails
	// if Connect has ended there instead.
	Swap(ctx context.Context, mine []byte) ([]byte, error)
	// Secret returns 32 bytes that only the two ends know, and that differ by label.
	Secret(label string) []byte
	// Connections makes n more connections between the ends, through the port
	// that was dialled. Both ends call it, and get them in the same order.
	Connections(ctx context.Context, n int) ([]DataConn, error)
	// Tunnel returns a channel within the control connection itself.
	Tunnel() Channel
	// Aside returns a channel within the control connection for the transport's
	// own use, which keeps its messages in order with each other and with Swap.
	Aside() Aside
	// Peer returns the peer's address.
	Peer() string
	// Local returns this end's address in the control connection.
	Local() net.Addr
}

// A DataConn is a further connection of a session.
type DataConn struct {
	net.Conn
	// Send and Receive are the secrets for its records. They are nil where data may travel in the clear.
	Send, Receive []byte
}

// Swap is Meeting.Swap for values that travel as JSON.
func Swap[T any](ctx context.Context, m Meeting, mine T) (theirs T, err error) {
	text, _ := json.Marshal(mine)
	if text, err = m.Swap(ctx, text); err == nil && json.Unmarshal(text, &theirs) != nil {
		err = errors.New("the peer's part in the trial is malformed")
	}
	return theirs, err
}

// An Aside lasts as long as its session. Neither its methods nor deliver may block.
type Aside interface {
	// Send copies the parts into one message.
	Send(parts ...[]byte)
	Start(deliver func(msg []byte))
	Close()
	// Fail ends the session.
	Fail(error)
}

// A peer's operations travel in two lanes, so that small ones never queue behind large ones.
const (
	SmallLane = iota
	BulkLane
	Lanes
)

// MaxStripes limits the bulk lanes of a path that can have more than one.
const MaxStripes = 16

// A Conn is a connected transport. It has either Streams or a Channel.
type Conn struct {
	// Streams has the dialler's lanes and then the other end's, in the same order at both ends.
	Streams []Stream
	Channel Channel
	// Copies counts the transport's own copies of a payload in user space.
	Copies    int
	Device    string
	Encrypted bool
	Shortcut  Shortcut // or nil
	// Widen makes n more streams, if several carry more than one. It runs at both ends at once.
	Widen func(ctx context.Context, m Meeting, n int) ([]Stream, error)

	// Doubt says why the next transport may be faster, so that both must be timed. It is set at both ends or at neither.
	Doubt *diag.Finding
	// Failed receives a cause at both ends once the transport has failed for good. Its Channel then runs within the control connection.
	Failed <-chan diag.Finding
	// Describe, if set, brings a path up to date with the devices in use.
	Describe func(*diag.Path)
}

// Close closes everything in c.
func (c *Conn) Close() {
	for _, s := range c.Streams {
		s.Close()
	}
	if c.Channel != nil {
		c.Channel.Close()
	}
	if c.Shortcut != nil {
		c.Shortcut.Close()
	}
}

// ErrFault says that the first of a stream's buffers is not mapped, and that nothing was moved.
var ErrFault = errors.New("bad address")

// ErrIncomplete is not a failure. It says that part of an encrypted record has arrived, and that Read needs the rest.
var ErrIncomplete = errors.New("only part of a record has arrived")

// A Stream carries bytes in order, both ways, and never blocks. One goroutine uses it at a time.
type Stream interface {
	// Read and Write move what they can now, which may be nothing. They are
	// given at least one buffer, no empty one, and keep none after they return.
	Read(bufs [][]byte) (int, error)
	Write(bufs [][]byte) (int, error)
	// Watch wakes t when Read, or Write, would do something; at once if it would now.
	Watch(t *progress.Task, read, write bool) error
	// Close may be called twice.
	Close()
}

// A Lender is a Stream that can send memory without copying it, in the kernel either.
type Lender interface {
	// Lend is Write, except that the pages may be read after it has returned.
	// The bytes are sure to leave only once a later Write has taken some.
	Lend(bufs [][]byte) (int, error)
}

// A Socket is a Stream whose socket the progress thread may serve directly.
type Socket interface {
	// Descriptor returns -1 while the stream itself holds bytes. The ciphers are nil for one in the clear.
	Descriptor() (int, *aead.Duplex)
}

// A Flusher is a Stream whose Write may take more than it can send at once.
type Flusher interface {
	// Flush sends what it can of that, for a user who has nothing to read or write. It reports whether some is still held.
	Flush() (held bool, err error)
}

// A Rester is a Stream that holds memory which it needs only while it is busy.
type Rester interface{ Rest() }

// A Shortcut reaches some of a peer's regions without the peer's engine.
type Shortcut interface {
	// Rung is the rung of the operations that take it.
	Rung() diag.Rung
	// Export returns what the peer needs to attach r, or a finding. It does not block.
	Export(r *region.Region) (ticket []byte, err error)
	// Attach uses the ticket in an answer. It is called once for each ticket, and
	// may block until Close. What the shortcut cannot do after all, it gives to engine.
	Attach(a wire.Answer, engine Link) (*Attachment, error)
	// Revoke lets go of a region that its owner has closed.
	Revoke(region uint64)
	// Deafen returns once the peer's use of the shortcut is over, as far as this end can stop it.
	Deafen()
	// Close ends every attachment. It may be called twice.
	Close()
}

// AssistFrom is the size from which saving a copy is worth further messages.
const AssistFrom = 32 << 10

// An Attachment is the shortcut to one region.
type Attachment struct {
	Serves access.Set
	// Assists has the classes that stay emulated, and take the link all the same from AssistFrom bytes.
	Assists access.Set
	// Persists says that a completed write is durable, and that Persist takes the link to say so.
	Persists bool
	Link     Link
	View     *memory.View // if the CPU can reach the region
	// Near, in place of Link, is a GPU's region that is mapped into this process.
	Near *region.Region
	// Reaches, if set, says how Link can use a local region on a GPU as it is, or why not, or neither while it finds out.
	Reaches func(local *region.Region) (way string, refusal *diag.Finding)
	// Describe turns the engine's path into the region's, as it is now.
	Describe func(*diag.Path)
	// Detach is called once, when the attachment is no longer wanted.
	Detach func()
}
