package job

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/errs"
	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// A letter is a line of JSON and a body. It is a greeting, a notice, or part of a step of a collective.
type letter struct {
	From   int     `json:"from"`
	Hello  string  `json:"hello,omitempty"` // the ID on the card of the rank that it is meant for
	Failed *notice `json:"failed,omitempty"`
	In     string  `json:"in,omitempty"`   // the collective, with what all ranks must agree on
	More   int     `json:"more,omitempty"` // how many bytes of the step follow the body, once its receiver is ready
	Ready  bool    `json:"ready,omitempty"`
	Piece  bool    `json:"piece,omitempty"`

	body []byte
	cost int // of keeping it
}

// A notice says which rank has failed the job. Lost says that it has died or is cut off.
type notice struct {
	Rank  int    `json:"rank"`
	Lost  bool   `json:"lost,omitempty"`
	Cause string `json:"cause"`
}

const (
	maxBody = 1<<20 - 4096 // leaves room in a message for the line of JSON
	// maxUnread is never reached by ranks that keep to the protocol. At most 20 send to this one. Each can be only
	// one collective ahead, in which it starts at most three steps, and only a step's first letter waits to be read.
	maxUnread = 128 << 20
	overhead  = 256 // is counted with each unread letter
)

func tell(ctx context.Context, p *yonder.Peer, l letter) error {
	head, _ := json.Marshal(l)
	err := node.Unbox(p).SendOutOfBand(ctx, append(append(head, '\n'), l.body...))
	return node.PublicError[yonder.Finding, yonder.OpError](err)
}

// take is given every letter, and reports whether it accepts it. It must not block.
func (m *mesh) take(from *node.Peer, b []byte) bool {
	var l letter
	head, body, _ := bytes.Cut(b, []byte("\n"))
	l.body = body
	if json.Unmarshal(head, &l) != nil || l.From < 0 || l.From >= m.size || l.From == m.rank {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	l.cost = len(b) + len(l.In) + overhead
	switch rank, greeted := m.ranks[from]; {
	case m.closed:
	case l.Hello != "":
		if l.Hello != m.own.ID || greeted {
			return false
		}
		p := from.Public.(*yonder.Peer)
		m.watch(l.From, p)
		if m.links[l.From] == nil {
			m.links[l.From] = &link{ready: make(chan struct{}), peer: p}
			close(m.links[l.From].ready)
		}
	case !greeted || rank != l.From: // The node may have other peers, and they have no say in the job.
		return false
	case l.Failed != nil:
		if l.Failed.Rank < 0 || l.Failed.Rank >= m.size {
			return false
		}
		m.announce(l.Failed.error())
	case l.Ready:
		m.ready[l.From] = true
		m.ring()
	case l.Piece:
		return m.fill(l)
	case l.More < 0 || m.unread+l.cost > maxUnread:
		return false
	default:
		m.mail[l.From], m.unread = append(m.mail[l.From], l), m.unread+l.cost
		m.ring()
	}
	return true
}

func (n *notice) error() *RankError {
	if n.Lost {
		return &RankError{n.Rank, errs.Errorf(yonder.ErrPeerLost, "%s", sanitize.Text(n.Cause))}
	}
	return &RankError{n.Rank, errors.New(sanitize.Text(n.Cause))}
}

// await returns once arrived reports true, which it calls with the lock held. It fails if the rank is lost first.
func (m *mesh) await(ctx context.Context, rank int, arrived func() bool) error {
	for {
		m.mu.Lock()
		done, lost := arrived(), m.lost[rank]
		m.mu.Unlock()
		switch {
		case done:
			return nil
		case lost != nil:
			return m.blame(rank, lost)
		}
		select {
		case <-m.bell:
		case <-m.ended:
			return m.cause
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// next waits for a rank's next letter.
func (m *mesh) next(ctx context.Context, rank int) (l letter, err error) {
	err = m.await(ctx, rank, func() bool {
		letters := m.mail[rank]
		if len(letters) == 0 {
			return false
		}
		l, letters[0] = letters[0], letter{}
		m.mail[rank] = letters[1:]
		m.unread -= l.cost
		return true
	})
	return l, err
}

// post returns once a rank has the letter.
func (m *mesh) post(ctx context.Context, rank int, l letter) error {
	l.From = m.rank
	p, err := m.peer(ctx, rank)
	if err == nil {
		err = tell(ctx, p, l)
	}
	switch {
	case err == nil || ctx.Err() != nil:
		return err
	case m.leaving.Load() && errors.Is(err, yonder.ErrUncertain): // It may have had the letter, and gone.
		return nil
	}
	return m.blame(rank, err)
}
