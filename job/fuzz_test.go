package job

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/internal/test/malformed"
)

func FuzzCard(f *testing.F) {
	f.Add([]byte(`{"id":"a","net":"n","hosts":["192.0.2.1","2001:db8::1","fe80::9%ib0","169.254.0.9","node"],"port":"7"}`))
	f.Add([]byte(`{"hosts":[` + strings.Repeat(`"",`, 20) + `"192.0.2.9"]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		m := &mesh{cards: map[int]card{}}
		if malformed.Refused(t, m.learn([]int{1}, [][]byte{text})) {
			return
		}
		if addrs := m.cards[1].addresses(card{Network: "n"}, onLinks("eth0 192.0.2.1/24", "eth0 fe80::1/64", "eth1 fe80::2/64")); len(addrs) < 1 || len(addrs) > maxAttempts {
			t.Errorf("it would try %q", addrs)
		}
	})
}

// lonely returns rank 0 of 4, which has no card and so dials nobody, and a connection that rank 1 has been greeted on.
func lonely() (*mesh, *node.Peer) {
	member := new(node.Peer)
	return &mesh{
		size: 4, own: card{ID: "the id on its card"}, ended: make(chan struct{}),
		ranks: map[*node.Peer]int{member: 1}, mail: map[int][]letter{}, ready: map[int]bool{},
	}, member
}

// A node may have peers beside its job's ranks, and they have no say in it.
func FuzzLetter(f *testing.F) {
	f.Add([]byte(`{"from":1,"in":"Barrier","more":9}` + "\nbody"))
	f.Add([]byte(`{"from":1,"ready":true}`))
	f.Add([]byte(`{"from":1,"piece":true}` + "\nunasked"))
	f.Add([]byte(`{"from":2,"in":"Barrier"}`))
	f.Add([]byte(`{"from":1,"hello":"another"}`))
	f.Add([]byte(`{"from":1,"failed":{"rank":3,"lost":true,"cause":"\u001b[2J"}}`))
	f.Add([]byte(`{"from":1,"failed":{"rank":-1}}`))
	f.Fuzz(func(t *testing.T, b []byte) {
		m, member := lonely()
		if m.take(new(node.Peer), b) || m.cause != nil || m.unread > 0 {
			t.Fatal("it took a stranger's letter")
		}
		taken := m.take(member, b)
		m.running.Wait()
		if taken != (m.cause != nil || len(m.mail[1]) == 1 || m.ready[1]) || len(m.mail) > len(m.mail[1]) {
			t.Fatalf("it has %v and the mail %v", m.cause, m.mail)
		}
		if failure, ok := errors.AsType[*RankError](m.cause); malformed.Refused(t, m.cause) && (!ok || failure.Rank < 0 || failure.Rank >= m.size) {
			t.Errorf("the job has failed for %v", m.cause)
		}
		if len(m.mail[1]) == 1 {
			if _, err := m.next(t.Context(), 1); err != nil || m.unread != 0 {
				t.Errorf("%d bytes are left unread: %v", m.unread, err)
			}
		}
	})
}

func TestALongHeadCountsAsUnread(t *testing.T) {
	m, member := lonely()
	head, _ := json.Marshal(letter{From: 1, In: strings.Repeat("x", 1<<16)})
	if !m.take(member, head) || m.unread < 2*len(m.mail[1][0].In) {
		t.Errorf("a letter of %d bytes, and its name once more, count as %d", len(head), m.unread)
	}
}
