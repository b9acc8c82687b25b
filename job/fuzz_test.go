package job

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/internal/test/malformed"
)

func FuzzCard(f *testing.F) {
	f.Add([]byte(`{"id":"a","net":"n","hosts":["192.0.2.1","2001:db8::1","fe80::9%ib0","169.254.0.9","node"],"port":"7"}`))
	f.Add([]byte(`{"hosts":[` + strings.Repeat(`"",`, 20) + `"192.0.2.9"]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		m := &mesh{cards: map[int]card{}}
		if malformed.Refused(t, m.addCards([]int{1}, [][]byte{text})) {
			return
		}
		if addrs := m.cards[1].addresses(card{Network: "n"}, onLinks("eth0 192.0.2.1/24", "eth0 fe80::1/64", "eth1 fe80::2/64")); len(addrs) < 1 || len(addrs) > maxAttempts {
			t.Errorf("it would try %q", addrs)
		}
	})
}

// isolatedMesh returns rank 0 of 4, which knows no cards and so dials nobody, and its connection from rank 1.
func isolatedMesh() (*mesh, *node.Peer) {
	member := new(node.Peer)
	m := newMesh(new(yonder.Node), 0, 4, card{ID: "the id on its card"}, nil)
	m.ranks[member] = 1
	return m, member
}

// A node may have peers that are not ranks of its job, and their messages must be refused.
func FuzzMessage(f *testing.F) {
	f.Add([]byte(`{"from":1,"in":"Barrier","more":9}` + "\nbody"))
	f.Add([]byte(`{"from":1,"ready":true}`))
	f.Add([]byte(`{"from":1,"piece":true}` + "\nunasked"))
	f.Add([]byte(`{"from":2,"in":"Barrier"}`))
	f.Add([]byte(`{"from":1,"hello":"another"}`))
	f.Add([]byte(`{"from":1,"failed":{"rank":3,"lost":true,"cause":"\u001b[2J"}}`))
	f.Add([]byte(`{"from":1,"failed":{"rank":-1}}`))
	f.Fuzz(func(t *testing.T, b []byte) {
		m, member := isolatedMesh()
		if m.handle(new(node.Peer), b) || m.cause != nil || m.inbox.unread > 0 {
			t.Fatal("it took a stranger's message")
		}
		taken := m.handle(member, b)
		m.running.Wait()
		if taken != (m.cause != nil || len(m.inbox.queued[1]) == 1 || m.inbox.ready[1]) || len(m.inbox.queued) > len(m.inbox.queued[1]) {
			t.Fatalf("it has %v and the messages %v", m.cause, m.inbox.queued)
		}
		if failure, ok := errors.AsType[*RankError](m.cause); malformed.Refused(t, m.cause) && (!ok || failure.Rank < 0 || failure.Rank >= m.size) {
			t.Errorf("the job has failed for %v", m.cause)
		}
		if len(m.inbox.queued[1]) == 1 {
			if _, err := m.next(t.Context(), 1); err != nil || m.inbox.unread != 0 {
				t.Errorf("%d bytes are left unread: %v", m.inbox.unread, err)
			}
		}
	})
}

func TestALongHeadCountsAsUnread(t *testing.T) {
	m, member := isolatedMesh()
	head, _ := json.Marshal(message{From: 1, Op: strings.Repeat("x", 1<<16)})
	if !m.handle(member, head) || m.inbox.unread < 2*len(m.inbox.queued[1][0].Op) {
		t.Errorf("a message of %d bytes, and its name once more, count as %d", len(head), m.inbox.unread)
	}
}
