package launch

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

func openNode(t *testing.T, listen string) *yonder.Node {
	node, err := yonder.Open(yonder.Config{Listen: listen, Key: []byte("5b1e7c0a93d2468f1a7e"), Transports: []string{"tcp"}, PeerTimeout: time.Hour})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { node.Close() })
	return node
}

func TestTheLastAddressIsTriedWhileTheOthersAreSilent(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	node, other := openNode(t, ""), openNode(t, "127.0.0.1:0")
	count := long.Choose(5, 40)
	addrs := slices.Repeat([]string{silent.Addr().String()}, count)
	accept := func(*yonder.Peer) error { return nil }
	peer, err := DialAny(t.Context(), node, append(addrs, other.Addr()), accept)
	if err != nil || peer.Addr() != other.Addr() {
		t.Fatalf("got %v, %v", peer, err)
	}

	silent.Close()
	_, err = DialAny(t.Context(), node, addrs, accept)
	if err == nil || !strings.HasSuffix(err.Error(), fmt.Sprintf("and %d more addresses have failed", count-4)) {
		t.Errorf("got %v", err)
	}
}
