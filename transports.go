package yonder

import (
	"github.com/yonder-rdma/yonder/internal/transport"
	"github.com/yonder-rdma/yonder/internal/transport/shm"
	"github.com/yonder-rdma/yonder/internal/transport/tcp"
	"github.com/yonder-rdma/yonder/internal/transport/verbs"
)

// transports lists the ways of reaching a peer, best first.
func transports(n *transport.Node) []transport.Transport {
	return []transport.Transport{shm.Transport, verbs.New(n), tcp.Sockets, tcp.Tunnel}
}

// transportNames are those that a Config may give, whether or not this build has them.
var transportNames = []string{"shm", "verbs", "fabric", "tcp"}
