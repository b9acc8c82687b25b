package launch

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

func openNode(t testing.TB, listen string) *yonder.Node {
	node := assert.Must(yonder.Open(yonder.Config{Listen: listen, Key: []byte("5b1e7c0a93d2468f1a7e"), Transports: []string{"tcp"}, Encrypt: true, PeerTimeout: time.Hour}))(t)
	t.Cleanup(func() { node.Close() })
	return node
}

func TestTheLastAddressIsTriedWhileTheOthersAreSilent(t *testing.T) {
	silent := assert.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer silent.Close()
	node, other := openNode(t, ""), openNode(t, "127.0.0.1:0")
	count := long.Choose(5, 40)
	addrs := slices.Repeat([]string{silent.Addr().String()}, count)
	accept := func(*yonder.Peer) error { return nil }
	peer, err := DialAny(t.Context(), node, append(addrs, other.Addr()), accept)
	assert.OK(t, err)
	assert.Equal(t, "the address that answered", peer.Addr(), other.Addr())

	silent.Close()
	_, err = DialAny(t.Context(), node, addrs, accept)
	if err == nil || !strings.HasSuffix(err.Error(), fmt.Sprintf("and %d more addresses have failed", count-4)) {
		t.Errorf("got %v", err)
	}
}
