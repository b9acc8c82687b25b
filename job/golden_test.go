package job

import (
	"context"
	"encoding/binary"
	"fmt"
	"testing"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/node"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/golden"
	"github.com/yonder-rdma/yonder/job/internal/launch"
)

func TestCardsAndMessagesKeepTheirFields(t *testing.T) {
	golden.JSON[card](t, `{"id":"i","net":"n","hosts":["192.0.2.1"],"port":"7471"}`)
	golden.JSON[message](t, `{"from":1,"hello":"i","failed":{"rank":2,"lost":true,"cause":"why"},"in":"Barrier","more":9,"ready":true,"piece":true}`)
	golden.JSON[part](t, `{"handle":"yonder-aeaacaqdaqcqmbyibefawdanbyhyq53gkvcdgiqrucszpgy","size":1,"error":"why"}`)
}

// The test plays rank 1, and spells out the bytes that it sends and expects.
func TestCollectivesKeepTheirMessages(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), hang)
	defer cancel()
	j := &Job{place: launch.Place{Size: 2}, mesh: newMesh(openNode(t), 0, 2, card{ID: "zero"}, nil)}
	other := openNode(t)
	heard := make(chan string, 16)
	node.Unbox(other).HandleOutOfBand(func(_ *node.Peer, b []byte) bool {
		heard <- string(b)
		return true
	})
	peer := assert.Must(other.Dial(ctx, j.Node().Addr()))(t)
	say := func(message string) {
		t.Helper()
		assert.OK(t, node.Unbox(peer).SendOutOfBand(ctx, []byte(message)))
	}
	say(`{"from":1,"hello":"zero"}` + "\n")
	expect := func(in, body string) {
		t.Helper()
		assert.Equal(t, "the message", <-heard, `{"from":0,"in":"`+in+"\"}\n"+body)
	}
	send := func(in, body string) { say(`{"from":1,"in":"` + in + "\"}\n" + body) }

	send("AllGather", "\x02\x00\x00\x00\x00\x00\x00\x00bc")
	assert.Equal(t, "the gathered bytes", fmt.Sprintf("%s", assert.Must(j.AllGather(ctx, []byte("a")))(t)), "[a bc]")
	expect("AllGather", "\x01\x00\x00\x00\x00\x00\x00\x00a")

	send("Broadcast from rank 0", "")
	assert.Must(j.Broadcast(ctx, 0, []byte("news")))(t)
	expect("Broadcast from rank 0", "")
	expect("Broadcast from rank 0", "news")

	send("AllReduce of 1 int32", "")
	send("AllReduce of 1 int32", "\x03\x01\x00\x00")
	assert.Equal(t, "the sum", assert.Must(AllReduce(ctx, j, Sum, int32(2)))(t)[0], 0x103)
	expect("AllReduce of 1 int32", "")
	expect("AllReduce of 1 int32", "\x02\x00\x00\x00")

	send("Alloc", "\x0a\x00\x00\x00\x00\x00\x00\x00"+`{"size":8}`)
	space := assert.Must(j.Alloc(ctx, 8, yonder.Read))(t)
	mine := fmt.Sprintf(`{"handle":"%v","size":8}`, space.Local().Handle())
	expect("Alloc", string(binary.LittleEndian.AppendUint64(nil, uint64(len(mine))))+mine)

	for _, c := range []struct {
		in  string
		run func(context.Context) error
	}{{"Barrier", j.Barrier}, {"Close of space 1", space.Close}, {"Leave", j.Leave}} {
		send(c.in, "")
		assert.OK(t, c.run(ctx))
		expect(c.in, "")
	}
}
