package simulation

import (
	"errors"
	"fmt"
	"maps"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// accounts are what the users of one node know that it has issued, by class.
type accounts struct {
	node   *yonder.Node
	issued map[string]yonder.Traffic
	// A call that gets its reply succeeds even if its sending has failed.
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

// account books a finished operation of n bytes.
func (s *simulation) account(issuer *node.Node, kind wire.Kind, n int, err error) {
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
	if _, failed := errors.AsType[*yonder.OpError](err); failed { // A call that lacks only its reply was sent.
		t.Bytes, t.Errors = 0, 1
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	add(s.accounts[issuer].issued, t)
}

// checkStats holds each node's Stats to the accounts, once all is quiet.
func (s *simulation) checkStats() {
	for _, a := range s.accounts {
		stats := a.node.Stats()
		issued := byClass(stats.Issued)
		if a.messagesInDoubt && issued["message"].Operations == a.issued["message"].Operations {
			issued["message"] = a.issued["message"]
		}
		if !maps.Equal(issued, a.issued) {
			s.fail(fmt.Sprintf("Stats says that %v was issued, and the clients say %v", issued, a.issued))
		}
		if stats.Lost > 0 && !s.faulty {
			s.fail("Stats has a lost peer, on a network that loses none")
		}
	}
	for i, site := range s.sites {
		mine, theirs := site.node.Stats(), s.sites[1-i].node.Stats()
		if mine.Peers != theirs.Peers && !s.faulty || mine.UnreadBytes != 0 {
			s.fail(fmt.Sprintf("Stats has %d peers against the other node's %d, and %d unread bytes", mine.Peers, theirs.Peers, mine.UnreadBytes))
		}
		if s.faulty || s.epoch > 0 { // What a lost session has not reported is missing.
			continue
		}
		s.count("served as issued")
		if !maps.Equal(byClass(mine.Served), byClass(theirs.Issued)) {
			s.fail(fmt.Sprintf("Stats says that %v was served, and %v issued", mine.Served, theirs.Issued))
		}
	}
}
