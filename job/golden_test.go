package job

import (
	"context"
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/internal/test/golden"
	"github.com/yonder-rdma/yonder/job/internal/launch"
)

func TestCardsAndMessagesKeepTheirFields(t *testing.T) {
	golden.JSON[card](t, `{"id":"i","net":"n","hosts":["192.0.2.1"],"port":"7471"}`)
	golden.JSON[message](t, `{"from":1,"hello":"i","failed":{"rank":2,"lost":true,"cause":"why"},"in":"Barrier","more":9,"ready":true,"piece":true}`)
	golden.JSON[part](t, `{"handle":"yonder-aeaacaqdaqcqmbyibefawdanbyhyq53gkvcdgiqrucszpgy","size":1,"error":"why"}`)
}

// Rank 1 is the test, which sends and expects the exact bytes.
func TestCollectivesKeepTheirMessages(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), hang)
	defer cancel()
	open := func() *yonder.Node {
		n := must(yonder.Open(yonder.Config{Listen: "127.0.0.1:0", Key: []byte("7d0c1f5e9a2b44c8b6e3"), Transports: []string{"tcp"}, PeerTimeout: hang}))(t)
		t.Cleanup(func() { n.Close() })
		return n
	}
	j := &Job{place: launch.Place{Size: 2}, node: open()}
	other := open()
	heard := make(chan string, 16)
	j.mesh = newMesh(j.node, 0, 2, card{ID: "zero"}, nil)
	node.Unbox(other).HandleOutOfBand(func(_ *node.Peer, b []byte) bool { heard <- string(b); return true })
	peer := must(other.Dial(ctx, j.node.Addr()))(t)
	say := func(message string) {
		if err := node.Unbox(peer).SendOutOfBand(ctx, []byte(message)); err != nil {
			t.Fatalf("%q: %v", message, err)
		}
	}
	say(`{"from":1,"hello":"zero"}` + "\n")
	expect := func(in, body string) {
		t.Helper()
		if got, want := <-heard, `{"from":0,"in":"`+in+"\"}\n"+body; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	send := func(in, body string) { say(`{"from":1,"in":"` + in + "\"}\n" + body) }

	send("AllGather", "\x02\x00\x00\x00\x00\x00\x00\x00bc")
	if all := must(j.AllGather(ctx, []byte("a")))(t); fmt.Sprintf("%s", all) != "[a bc]" {
		t.Errorf("it has gathered %q", all)
	}
	expect("AllGather", "\x01\x00\x00\x00\x00\x00\x00\x00a")

	send("Broadcast from rank 0", "")
	must(j.Broadcast(ctx, 0, []byte("news")))(t)
	expect("Broadcast from rank 0", "")
	expect("Broadcast from rank 0", "news")

	send("AllReduce of 1 int32", "")
	send("AllReduce of 1 int32", "\x03\x01\x00\x00")
	if sum := must(AllReduce(ctx, j, Sum, int32(2)))(t); sum[0] != 0x103 {
		t.Errorf("the sum is %#x", sum)
	}
	expect("AllReduce of 1 int32", "")
	expect("AllReduce of 1 int32", "\x02\x00\x00\x00")

	send("Alloc", "\x0a\x00\x00\x00\x00\x00\x00\x00"+`{"size":8}`)
	space := must(j.Alloc(ctx, 8, yonder.Read))(t)
	mine := fmt.Sprintf(`{"handle":"%v","size":8}`, space.Local().Handle())
	expect("Alloc", string(binary.LittleEndian.AppendUint64(nil, uint64(len(mine))))+mine)

	for _, c := range []struct {
		in  string
		run func(context.Context) error
	}{{"Barrier", j.Barrier}, {"Close of space 1", space.Close}, {"Leave", j.Leave}} {
		send(c.in, "")
		if err := c.run(ctx); err != nil {
			t.Fatal(err)
		}
		expect(c.in, "")
	}
}
