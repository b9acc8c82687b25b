package key

import (
	"crypto/tls"
	"net"
	"testing"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestAProofHoldsForOneNodeAtOneEndOfOneConnection(t *testing.T) {
	ring := assert.Must(Find([]byte("6a0d93c1e7b5428f")))(t)
	connect := func() (near, far *tls.Conn) {
		a, b := net.Pipe()
		accepted := make(chan *tls.Conn)
		go func() {
			conn, _, _ := ring.Handshake(t.Context(), b, false)
			accepted <- conn
		}()
		near, _, _ = ring.Handshake(t.Context(), a, true)
		return near, <-accepted
	}
	near, far := connect()
	_, elsewhere := connect()
	node, other := NewIdentity(), NewIdentity()
	proof := node.Prove(near, true)
	if !Proves(proof, node.ID(), far, true) {
		t.Error("it does not hold")
	}
	for name, holds := range map[string]bool{
		"for another node":      Proves(proof, other.ID(), far, true),
		"sent back":             Proves(proof, node.ID(), near, false),
		"on another connection": Proves(proof, node.ID(), elsewhere, true),
		"cut short":             Proves(proof[:40], node.ID(), far, true) || Proves(nil, node.ID(), far, true),
	} {
		if holds {
			t.Errorf("it holds %s", name)
		}
	}
}
