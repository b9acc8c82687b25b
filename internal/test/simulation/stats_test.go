package simulation

import (
	"errors"
	"fmt"
	"maps"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// expectedStats counts, by class, what the clients know that one node has issued.
type expectedStats struct {
	node   *yonder.Node
	issued map[string]yonder.Traffic
	// messagesInDoubt is set if a call may have got its reply although Stats counts its send as failed.
	messagesInDoubt bool
}

func add(sums map[string]yonder.Traffic, t yonder.Traffic) {
	sum := sums[t.Class]
	sums[t.Class] = yonder.Traffic{Operations: sum.Operations + t.Operations, Bytes: sum.Bytes + t.Bytes, Errors: sum.Errors + t.Errors}
}

func byClass(traffic []yonder.Traffic) map[string]yonder.Traffic {
	sums := map[string]yonder.Traffic{}
	for _, t := range traffic {
		add(sums, t)
	}
	return sums
}

// expectInStats counts a finished operation of n bytes.
func (s *simulation) expectInStats(issuer *node.Node, kind wire.Kind, n int, err error) {
	t := yonder.Traffic{Class: "atomic", Operations: 1, Bytes: uint64(n)}
	switch kind.Base() {
	case wire.Read, wire.Load:
		t.Class = "read"
	case wire.Write:
		t.Class = "write"
	case wire.Persist:
		t.Class, t.Bytes = "persist", 0
	case wire.Send, wire.Call, wire.Reply:
		t.Class = "message"
	}
	if _, failed := errors.AsType[*yonder.OpError](err); failed { // Any other error is from a call that was sent and got no reply.
		t.Bytes, t.Errors = 0, 1
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	add(s.expectedStats[issuer].issued, t)
}

// checkStats compares each node's Stats with the expected counts, once nothing is in flight.
func (s *simulation) checkStats() {
	for _, expected := range s.expectedStats {
		stats := expected.node.Stats()
		issued := byClass(stats.Issued)
		if expected.messagesInDoubt && issued["message"].Operations == expected.issued["message"].Operations {
			issued["message"] = expected.issued["message"]
		}
		if !maps.Equal(issued, expected.issued) {
			s.fail(fmt.Sprintf("Stats says that %v was issued, and the clients say %v", issued, expected.issued))
		}
		if stats.Lost > 0 && !s.faulty {
			s.fail("Stats has a lost peer, on a network that loses none")
		}
	}
	for i, host := range s.hosts {
		mine, theirs := host.node.Stats(), s.hosts[1-i].node.Stats()
		if mine.Peers != theirs.Peers && !s.faulty || mine.UnreadBytes != 0 {
			s.fail(fmt.Sprintf("Stats has %d peers against the other node's %d, and %d unread bytes", mine.Peers, theirs.Peers, mine.UnreadBytes))
		}
		if s.faulty || s.epoch > 0 { // A lost session may not have reported its last operations.
			continue
		}
		s.count("served as issued")
		if !maps.Equal(byClass(mine.Served), byClass(theirs.Issued)) {
			s.fail(fmt.Sprintf("Stats says that %v was served, and %v issued", mine.Served, theirs.Issued))
		}
	}
}
