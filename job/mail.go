package job

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/finding"
	"github.com/yonder-rdma/yonder/internal/inside"
)

// A letter is a line of JSON and a body. It is a greeting, a notice, or a piece of a step of a collective.
type letter struct {
	From   int     `json:"from"`
	Hello  string  `json:"hello,omitempty"` // the ID on the card of the rank that it is meant for
	Failed *notice `json:"failed,omitempty"`
	In     string  `json:"in,omitempty"` // the collective, with what all ranks must agree on
	More   bool    `json:"more,omitempty"`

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
	// maxData limits what one collective moves to a rank. Another rank can be only one collective ahead.
	maxData   = 256 << 20
	maxUnread = 3 * maxData
	overhead  = 256 // is counted with each unread letter
)

func tell(ctx context.Context, p *yonder.Peer, l letter) error {
	head, _ := json.Marshal(l)
	return inside.Tell(ctx, p, append(append(head, '\n'), l.body...))
}

// take is given every letter, and reports whether it accepts it. It must not block.
func (m *mesh) take(from inside.Peer, b []byte) bool {
	var l letter
	head, body, _ := bytes.Cut(b, []byte("\n"))
	if l.body = body; json.Unmarshal(head, &l) != nil || l.From < 0 || l.From >= m.size || l.From == m.rank {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	p := from.(*yonder.Peer)
	l.cost = len(b) + len(l.In) + overhead
	switch rank, greeted := m.ranks[p]; {
	case m.closed:
	case l.Hello != "":
		if l.Hello != m.own.ID || greeted {
			return false
		}
		if m.watch(l.From, p); m.links[l.From] == nil {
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
	case m.unread+l.cost > maxUnread:
		return false
	default:
		m.mail[l.From], m.unread = append(m.mail[l.From], l), m.unread+l.cost
		m.ring()
	}
	return true
}

func (n *notice) error() *RankError {
	if n.Lost {
		return &RankError{n.Rank, finding.Errorf(yonder.ErrPeerLost, "%s", finding.Text(n.Cause))}
	}
	return &RankError{n.Rank, errors.New(finding.Text(n.Cause))}
}

// send returns once the rank so many places on has the bytes, or the job has failed.
func (m *mesh) send(ctx context.Context, distance int, in string, b []byte) error {
	rank := m.at(distance)
	p, err := m.peer(ctx, rank)
	for more := true; more && err == nil; b = b[min(len(b), maxBody):] {
		more = len(b) > maxBody
		err = tell(ctx, p, letter{From: m.rank, In: in, More: more, body: b[:min(len(b), maxBody)]})
	}
	switch {
	case err == nil || ctx.Err() != nil:
		return err
	case m.leaving.Load() && errors.Is(err, yonder.ErrUncertain): // It may have had the letter, and gone.
		return nil
	}
	return m.blame(rank, err)
}

// receive returns what the rank so many places back has sent next.
func (m *mesh) receive(ctx context.Context, distance int, in string) (b []byte, err error) {
	for rank := m.at(-distance); ; {
		l, err := m.next(ctx, rank)
		switch {
		case err != nil:
			return nil, err
		case l.In != in:
			return nil, fmt.Errorf("it has called %s, where rank %d has called %s", in, rank, finding.Text(fmt.Sprintf("%.200s", l.In)))
		case len(b)+len(l.body) > maxData:
			return nil, errTooLarge
		}
		if b = append(b, l.body...); !l.More {
			return b, nil
		}
	}
}

var errTooLarge = finding.Errorf(yonder.ErrTooLarge, "a collective moves at most %d bytes to a rank", maxData)

// next waits for a rank's next letter.
func (m *mesh) next(ctx context.Context, rank int) (l letter, err error) {
	for {
		m.mu.Lock()
		letters, lost := m.mail[rank], m.lost[rank]
		if len(letters) > 0 {
			l, letters[0] = letters[0], letter{}
			m.mail[rank], m.unread = letters[1:], m.unread-l.cost
		}
		switch m.mu.Unlock(); {
		case len(letters) > 0:
			return l, nil
		case lost != nil:
			return l, m.blame(rank, lost)
		}
		select {
		case <-m.bell:
		case <-m.ended:
			return l, m.cause
		case <-ctx.Done():
			return l, ctx.Err()
		}
	}
}
