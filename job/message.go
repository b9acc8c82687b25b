package job

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/node"
)

// A message goes from one rank to another, out of band, as a line of JSON and a body.
// It is a greeting, a notice of failure, or part of a step of a collective.
type message struct {
	From   int            `json:"from"`
	Hello  string         `json:"hello,omitempty"` // in a greeting, the ID on the card that was dialed
	Failed *failureNotice `json:"failed,omitempty"`
	Op     string         `json:"in,omitempty"`    // the collective, with the arguments that all ranks must agree on
	More   int            `json:"more,omitempty"`  // how many bytes of the step follow the body, once the receiver is ready
	Ready  bool           `json:"ready,omitempty"` // the receiver has made room for those bytes
	Piece  bool           `json:"piece,omitempty"` // the body has the next of those bytes

	body []byte
	cost int // the memory that it holds while unread
}

const (
	// maxBody leaves room for the line of JSON within the limit on a message.
	maxBody = 1<<20 - 4096
	// maxUnread limits the cost of the unread messages. Ranks that follow the protocol never reach it. At most
	// 20 of them send to this rank. Each can be only one collective ahead, in which it starts at most three
	// steps, and only a step's first message waits to be read.
	maxUnread = 128 << 20
	// messageOverhead is added to the cost of each unread message.
	messageOverhead = 256
)

// An inbox holds what other ranks have sent for collectives. The mesh's lock guards it.
type inbox struct {
	queued  map[int][]message // by sender
	unread  int               // the cost of the queued messages
	ready   map[int]bool      // the ranks that have asked for the rest of a large step
	filling *incoming         // the step whose pieces are still arriving, or nil
}

func newInbox() inbox { return inbox{queued: map[int][]message{}, ready: map[int]bool{}} }

func (msg message) sendTo(ctx context.Context, p *yonder.Peer) error {
	head, _ := json.Marshal(msg)
	err := node.Unbox(p).SendOutOfBand(ctx, append(append(head, '\n'), msg.body...))
	return node.PublicError[yonder.Finding, *yonder.OpError](err)
}

// handle receives every out-of-band message, and reports whether it accepts it. It must not block.
func (m *mesh) handle(from *node.Peer, b []byte) bool {
	head, body, _ := bytes.Cut(b, []byte("\n"))
	msg := message{body: body}
	if json.Unmarshal(head, &msg) != nil || msg.From < 0 || msg.From >= m.size || msg.From == m.rank {
		return false
	}
	msg.cost = len(b) + len(msg.Op) + messageOverhead
	m.mu.Lock()
	defer m.mu.Unlock()
	rank, greeted := m.ranks[from]
	switch {
	case m.closed:
	case msg.Hello != "":
		if msg.Hello != m.own.ID || greeted {
			return false
		}
		m.accept(msg.From, from.Public.(*yonder.Peer))
	case !greeted || rank != msg.From: // The node may have peers that are not ranks of the job.
		return false
	case msg.Failed != nil:
		if msg.Failed.Rank < 0 || msg.Failed.Rank >= m.size {
			return false
		}
		m.announce(msg.Failed.error())
	case msg.Ready:
		m.inbox.ready[rank] = true
		m.wake()
	case msg.Piece:
		return m.fill(msg)
	case msg.More < 0 || m.inbox.unread+msg.cost > maxUnread:
		return false
	default:
		m.inbox.queued[rank] = append(m.inbox.queued[rank], msg)
		m.inbox.unread += msg.cost
		m.wake()
	}
	return true
}

// await returns once arrived reports true, which it calls with the lock held. It fails if the rank is lost first.
func (m *mesh) await(ctx context.Context, rank int, arrived func() bool) error {
	for {
		m.mu.Lock()
		done := arrived()
		lost := m.lost[rank]
		m.mu.Unlock()
		switch {
		case done:
			return nil
		case lost != nil:
			return m.blame(rank, lost)
		}
		select {
		case <-m.changed:
		case <-m.ended.Done():
			return m.failure()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// next waits for a rank's next queued message.
func (m *mesh) next(ctx context.Context, rank int) (msg message, err error) {
	err = m.await(ctx, rank, func() bool {
		queued := m.inbox.queued[rank]
		if len(queued) == 0 {
			return false
		}
		msg = queued[0]
		queued[0] = message{}
		m.inbox.queued[rank] = queued[1:]
		m.inbox.unread -= msg.cost
		return true
	})
	return msg, err
}

// post sends a message to a rank, and returns once the rank has it.
func (m *mesh) post(ctx context.Context, rank int, msg message) error {
	msg.From = m.rank
	p, err := m.peer(ctx, rank)
	if err == nil {
		err = msg.sendTo(ctx, p)
	}
	switch {
	case err == nil || ctx.Err() != nil:
		return err
	case m.leaving.Load() && errors.Is(err, yonder.ErrUncertain): // The rank may have received it and then left.
		return nil
	}
	return m.blame(rank, err)
}
