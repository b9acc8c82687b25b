// Package rpc makes the JSON calls with which check, bench and cp talk to `yonder serve`.
package rpc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// QuickTimeout is how long a server may take over a request that involves no work.
// It tells `yonder serve` from another program's node, which would never answer.
const QuickTimeout = 20 * time.Second

// Call sends prefix and the request, and decodes the reply. A reply with the field "error" becomes an error.
func Call[Reply any](ctx context.Context, p *yonder.Peer, prefix string, request any) (reply Reply, err error) {
	text, err := json.Marshal(request)
	if err != nil {
		return reply, err
	}
	text, err = p.Call(ctx, append([]byte(prefix), text...))
	if errors.Is(err, context.DeadlineExceeded) {
		return reply, NotAServer(p)
	}
	if err != nil {
		return reply, err
	}
	var status struct{ Error string }
	if json.Unmarshal(text, &status) != nil || json.Unmarshal(text, &reply) != nil {
		return reply, NotAServer(p)
	}
	if status.Error != "" {
		return reply, fmt.Errorf("%s says: %s", p.Addr(), sanitize.Text(status.Error))
	}
	return reply, nil
}

// NotAServer is the error for a peer whose replies are missing or make no sense.
func NotAServer(p *yonder.Peer) error {
	return fmt.Errorf("%s is a Yonder node, but does not answer as `yonder serve` does", p.Addr())
}
