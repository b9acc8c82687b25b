package rpc

import (
	"context"
	"crypto/rand"
	"sync"
	"testing"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/golden"
)

var config = yonder.Config{Listen: "127.0.0.1:0", Key: []byte(rand.Text()), Transports: []string{"tcp"}}

func TestOneClientsCallsKeepNoOtherWaiting(t *testing.T) {
	server := assert.Must(yonder.Open(config))(t)
	defer server.Close()
	hang := Method[None, None]{Name: "hang"}
	var begun, ended sync.WaitGroup
	begun.Add(MaxCalls)
	ended.Add(MaxCalls)
	go Serve(t.Context(), server, func(c *Conn) {
		hang.Handle(c, func(ctx context.Context, _ None) (None, error) {
			begun.Done()
			<-ctx.Done()
			ended.Done()
			return None{}, nil
		})
	})
	dial := func() *yonder.Peer {
		node := assert.Must(yonder.Open(config))(t)
		t.Cleanup(func() { node.Close() })
		return assert.Must(node.Dial(t.Context(), server.Addr()))(t)
	}
	greedy := dial()
	for range MaxCalls {
		go hang.Call(t.Context(), greedy, None{})
	}
	begun.Wait()
	_, err := Method[None, None]{Name: "other"}.Call(t.Context(), dial(), None{})
	assert.ErrorSays(t, err, "says: this server answers only")
	if _, err := ping.Call(t.Context(), greedy, None{}); err == nil || greedy.Err() == nil {
		t.Errorf("a call beyond the limit got %v, and its peer has %v", err, greedy.Err())
	}
	ended.Wait() // The calls end with their connection.
}

func TestAnOutcomeKeepsItsProtocol(t *testing.T) {
	golden.JSON[outcome[int]](t, `{"error":"why","reply":1}`)
}

func TestDialRefusesAnotherProgramsNode(t *testing.T) {
	other := assert.Must(yonder.Open(config))(t)
	defer other.Close()
	go func() {
		if m, err := other.Receive(t.Context()); err == nil {
			_ = m.Reply(t.Context(), []byte("hello"))
		}
	}()
	_, _, err := Dial(t.Context(), config, other.Addr())
	assert.ErrorSays(t, err, "does not answer as `yonder serve` does")
}
