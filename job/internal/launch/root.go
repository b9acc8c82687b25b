package launch

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// An arrival is a rank's Call to the root, and a welcome its reply.
type (
	arrival struct {
		Job    string `json:"job,omitempty"`
		Rank   int    `json:"rank"`
		Size   int    `json:"size"`
		Card   []byte `json:"card"`
		Others []int  `json:"others"`

		call yonder.Message
	}
	welcome struct {
		Error string   `json:"error,omitempty"`
		Cards [][]byte `json:"cards,omitempty"`
	}
)

// Introduce uses a node of its own, so that no latecomer ever reaches the program's.
func (l *rooted) Introduce(ctx context.Context, card []byte, others []int) ([][]byte, error) {
	mine, config := arrival{Job: l.job, Rank: l.place.Rank, Size: l.place.Size, Card: card, Others: others}, l.config
	meet := l.visit
	if host, port, _ := net.SplitHostPort(l.root); mine.Rank == 0 {
		meet, config.Listen = l.host, ":"+port // A name may not resolve yet, or may resolve to loopback here alone.
		if ip, err := netip.ParseAddr(host); err == nil && ip.IsLoopback() {
			config.Listen = l.root
		}
	}
	node, err := yonder.Open(config)
	if err != nil {
		return nil, fmt.Errorf("meeting at %s, which $YONDER_ROOT would change: %w", l.root, err)
	}
	defer node.Close()
	return meet(ctx, node, mine)
}

// visit tries again and again, since rank 0 may start later, or start anew.
func (l *rooted) visit(ctx context.Context, node *yonder.Node, mine arrival) ([][]byte, error) {
	request, _ := json.Marshal(mine)
	last := errors.New("it has not answered")
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		peer, err := l.dial(ctx, node)
		var reply []byte
		if err == nil {
			last = errors.New("it still waits for other ranks")
			reply, err = peer.Call(ctx, request)
		}
		var w welcome
		switch {
		case err == nil && json.Unmarshal(reply, &w) == nil && len(w.Cards) == len(mine.Others):
			return w.Cards, nil
		case err == nil:
			return nil, fmt.Errorf("rank 0 at %s says: %s", l.root, sanitize.Text(w.Error))
		case ctx.Err() != nil:
			return nil, fmt.Errorf("rank 0 at %s: %w; %w", l.root, ctx.Err(), last)
		case !errors.Is(err, yonder.ErrPeerLost) || errors.Is(err, yonder.ErrUnauthorized):
			return nil, fmt.Errorf("rank 0: %w", err)
		}
		last = err
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// dial connects to the root. If its address is link-local, it tries each link.
func (l *rooted) dial(ctx context.Context, node *yonder.Node) (*yonder.Peer, error) {
	host, port, _ := net.SplitHostPort(l.root)
	ip, _ := netip.ParseAddr(host)
	if !NeedsZone(ip) {
		return node.Dial(ctx, l.root)
	}
	var addrs []string
	for _, zoned := range InZones(host, OwnAddresses()) {
		addrs = append(addrs, net.JoinHostPort(zoned, port))
	}
	return DialAny(ctx, node, addrs, func(*yonder.Peer) error { return nil })
}

// host is rank 0's side. It answers once all have arrived, or ctx has ended.
func (l *rooted) host(ctx context.Context, node *yonder.Node, mine arrival) ([][]byte, error) {
	arrived := map[int]arrival{0: mine}
	var err error
	for len(arrived) < mine.Size && err == nil {
		var a arrival
		if a.call, err = node.Receive(ctx); err != nil {
			err = fmt.Errorf("%s not joined: %w", missing(arrived, mine.Size), ctx.Err())
		} else if refusal := a.read(arrived, mine.Size); refusal != nil {
			a.answer(welcome{Error: refusal.Error()})
		} else {
			arrived[a.Rank] = a
		}
	}
	welcomeFor := func(a arrival) (w welcome) {
		if err != nil {
			return welcome{Error: err.Error()}
		}
		for _, rank := range a.Others {
			w.Cards = append(w.Cards, arrived[rank].Card)
		}
		return w
	}
	var answering sync.WaitGroup
	for rank, a := range arrived {
		if rank != 0 {
			answering.Go(func() { a.answer(welcomeFor(a)) })
		}
	}
	answering.Wait()
	return welcomeFor(mine).Cards, err
}

// read decodes the call, and says why it is refused. A rank that has been restarted may take its own place.
func (a *arrival) read(arrived map[int]arrival, size int) error {
	if json.Unmarshal(a.call.Data, a) != nil || !a.call.IsCall() || len(a.Others) > 64 || len(a.Card) > MaxCard {
		return errors.New("this port is where the ranks of a job meet")
	}
	switch earlier, taken := arrived[a.Rank]; {
	case a.Job != arrived[0].Job:
		return fmt.Errorf("it is of the job %.80q, and not of %.80q; give each its own $YONDER_ROOT", arrived[0].Job, a.Job)
	case a.Size != size || a.Rank <= 0 || a.Rank >= size:
		return fmt.Errorf("its job has %d ranks, and no place for rank %d of %d", size, a.Rank, a.Size)
	case taken && earlier.call.From.Err() == nil && !bytes.Equal(earlier.Card, a.Card):
		return fmt.Errorf("rank %d has joined already, from %s", a.Rank, earlier.call.From.Addr())
	}
	return nil
}

// answer takes no longer than the PeerTimeout. A rank that it misses will be found dead.
func (a arrival) answer(w welcome) {
	reply, _ := json.Marshal(w)
	_ = a.call.Reply(context.Background(), reply)
}

func missing(arrived map[int]arrival, size int) string {
	var ranks []int
	for rank := 0; rank < size && len(ranks) < 16; rank++ {
		if _, here := arrived[rank]; !here {
			ranks = append(ranks, rank)
		}
	}
	if n := size - len(arrived); n > 1 {
		return fmt.Sprintf("%d ranks, among them %v, have", n, ranks)
	}
	return fmt.Sprintf("rank %d has", ranks[0])
}
