package launch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder"
)

const (
	// headStart is how long the addresses that are being tried have before more are tried too.
	headStart = 300 * time.Millisecond
	// maxWave limits the addresses that are started together.
	maxWave = 64
	// maxQuoted limits the failures that an error quotes.
	maxQuoted = 4
)

// DialAny races at least one address, and returns the first connection for which accept returns nil. It calls accept
// for one at a time. Each wave of addresses is twice the last, so that many which lead nowhere cost only a few head starts.
func DialAny(ctx context.Context, node *yonder.Node, addrs []string, accept func(*yonder.Peer) error) (*yonder.Peer, error) {
	type attempt struct {
		peer *yonder.Peer
		err  error
	}
	attempts, flying := make(chan attempt), 0
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		for range flying {
			if late := <-attempts; late.peer != nil {
				late.peer.Close()
			}
		}
	}()
	start := func(count int) {
		for ; count > 0 && len(addrs) > 0; count-- {
			go func(addr string) {
				peer, err := node.Dial(ctx, addr)
				attempts <- attempt{peer, err}
			}(addrs[0])
			addrs = addrs[1:]
			flying++
		}
	}
	waves := time.NewTicker(headStart)
	defer waves.Stop()
	var failures []error
	start(1)
	for wave := 1; flying > 0; {
		select {
		case <-waves.C:
			start(wave)
			wave = min(2*wave, maxWave)
		case a := <-attempts:
			flying--
			if a.err == nil {
				a.err = accept(a.peer)
				if a.err == nil {
					return a.peer, nil
				}
				a.peer.Close()
			}
			failures = append(failures, a.err)
			start(1)
		}
	}
	return nil, summarize(failures)
}

// summarize quotes the first few failures. One that is not mere silence comes first, since it says the most.
func summarize(failures []error) error {
	telling := slices.IndexFunc(failures, func(err error) bool { return !errors.Is(err, yonder.ErrPeerLost) })
	if telling > 0 {
		failures[0], failures[telling] = failures[telling], failures[0]
	}
	all := failures[0]
	for _, err := range failures[1:min(len(failures), maxQuoted)] {
		all = fmt.Errorf("%w; %w", all, err)
	}
	if len(failures) > maxQuoted {
		all = fmt.Errorf("%w; and %d more addresses have failed", all, len(failures)-maxQuoted)
	}
	return all
}
