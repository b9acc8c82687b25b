package yonder

import (
	"errors"
	"fmt"
	"maps"

	"github.com/yonder-rdma/yonder/internal/wire"
)

// accounts are what the users of one node know that it has issued, by class.
type accounts struct {
	issued map[string]Traffic
	// A call that gets its reply succeeds even if its sending has failed.
	messagesInDoubt bool
}

func add(sums map[string]Traffic, t Traffic) {
	sum := sums[t.Class]
	sums[t.Class] = Traffic{Operations: sum.Operations + t.Operations, Bytes: sum.Bytes + t.Bytes, Errors: sum.Errors + t.Errors}
}

func byClass(traffic []Traffic) map[string]Traffic {
	sums := map[string]Traffic{}
	for _, t := range traffic {
		add(sums, t)
	}
	return sums
}

// account books a finished operation of n bytes.
func (s *simulation) account(node *Node, kind wire.Kind, n int, err error) {
	t := Traffic{Class: "atomic", Operations: 1, Bytes: uint64(n)}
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
	if _, failed := errors.AsType[*OpError](err); failed { // A call that lacks only its reply was sent.
		t.Bytes, t.Errors = 0, 1
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	add(s.accounts[node].issued, t)
}

// checkStats holds each node's Stats to the accounts, once all is quiet.
func (s *simulation) checkStats() {
	for node, a := range s.accounts {
		stats := node.Stats()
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
