package job

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

const rights = yonder.Read | yonder.Write | yonder.Atomic

func init() {
	programs["nothing"] = func(context.Context, *Job) error { return nil }
	programs["collectives"] = func(ctx context.Context, j *Job) error {
		return errors.Join(withFullInbox(ctx, j, func() { useCollectives(ctx, j) }), useSpaces(ctx, j))
	}
}

// withFullInbox runs f while each rank's unread messages are at their limit, and then expects to receive exactly those.
func withFullInbox(ctx context.Context, j *Job, f func()) error {
	const count, size = 4, 1<<20 - 256
	for i := 0; i < count && j.Size() > 1; i++ {
		if err := orPanic(j.Peer(ctx, (j.Rank()+1)%j.Size())).Send(ctx, make([]byte, size)); err != nil {
			return err
		}
	}
	f()
	for i := 0; i < count && j.Size() > 1; i++ {
		expect(len(orPanic(j.Node().Receive(ctx)).Data) == size, "the message is the program's")
	}
	ended, cancel := context.WithCancel(ctx)
	cancel()
	_, err := j.Node().Receive(ended)
	expect(errors.Is(err, context.Canceled), "no other message has arrived")
	return nil
}

func useCollectives(ctx context.Context, j *Job) {
	of := func(rank int) []byte { return bytes.Repeat([]byte{byte(rank), 7, 9}, []int{0, 5, 800000}[rank%3]) }
	for root := range j.Size() {
		expect(bytes.Equal(orPanic(j.Broadcast(ctx, root, of(j.Rank()))), of(root)), "the root's bytes arrive")
	}
	all := orPanic(j.AllGather(ctx, of(j.Rank())))
	var digits uint64
	for rank := range j.Size() {
		expect(bytes.Equal(all[rank], of(rank)), "each rank's bytes are in their place")
		digits = 10*digits + uint64(rank+1)
	}
	join := func(a, b uint64) uint64 {
		for rest := b; rest > 0; rest /= 10 {
			a *= 10
		}
		return a + b
	}
	expect(orPanic(AllReduce(ctx, j, join, uint64(j.Rank()+1)))[0] == digits, "the ranks are combined in order")
	n := float32(j.Size())
	expect(slices.Equal(orPanic(AllReduce(ctx, j, Sum, 0.5, float32(j.Rank()))), []float32{n / 2, n * (n - 1) / 2}), "each value is summed")
	expect(orPanic(AllReduce(ctx, j, Sum, -1))[0] == -j.Size(), "an int is summed")
	expect(len(orPanic(AllReduce[int32](ctx, j, Sum))) == 0, "reducing no values returns none")
}

func useSpaces(ctx context.Context, j *Job) error {
	last := j.Size() - 1
	_, err := j.Alloc(ctx, map[bool]int64{true: -1, false: 8}[j.Rank() == last], rights)
	failed, named := errors.AsType[*RankError](err)
	expect(named && failed.Rank == last && j.Err() == nil, "an Alloc that fails at one rank names that rank at all ranks")

	s := orPanic(j.Alloc(ctx, int64(8*(j.Rank()+1)), rights))
	for round := range j.Size() {
		if j.Rank() == round {
			time.Sleep(5 * time.Millisecond)
		}
		for rank := range j.Size() {
			orPanic(s.At(rank).FetchAdd(ctx, int64(8*rank), 1))
		}
		expect(j.Barrier(ctx) == nil, "the barrier is passed")
		expect(orPanic(s.At(j.Rank()).Load(ctx, int64(8*j.Rank()))) >= uint64((round+1)*j.Size()), "no rank passes a barrier early")
	}
	expect(s.At(last).Size() == int64(8*j.Size()) && len(s.Local().Bytes()) == 8*(j.Rank()+1), "each part has its own size")
	if next := (j.Rank() + 1) % j.Size(); next != j.Rank() {
		expect(s.At(next).Path().Transport == os.Getenv("JOB_PATH"), "the path takes the best transport")
	}
	expect(errors.Is(s.At(-1).Store(ctx, 0, 1), yonder.ErrNotFound), "there is no rank -1")
	err = s.Close(ctx)
	expect(s.At(last).Store(ctx, 0, 1) != nil, "a store to a closed space fails")
	return err
}

func TestCollectivesAndSpacesWorkAtAnySize(t *testing.T) {
	for size, transports := range long.Choose(map[int]string{3: "shm", 5: "tcp"}, map[int]string{2: "tcp", 3: "shm", 4: "shm", 5: "tcp", 7: "tcp"}) {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			allowed := map[string]string{"tcp": "tcp"}[transports]
			succeed(t, newCluster(t, "collectives", size, "YONDER_TRANSPORTS="+allowed, "JOB_PATH="+transports).startAll(size)...)
		})
	}
}

func TestWithNoLauncherAProcessIsAJobOfOne(t *testing.T) {
	j := assert.Must(Join(t.Context(), yonder.Config{Key: []byte(testKey)}))(t)
	assert.Equal(t, "the rank, size, launcher and address", fmt.Sprintf("%d %d %s %q", j.Rank(), j.Size(), j.Launcher(), j.Node().Addr()), `0 1 none ""`)
	assert.OK(t, programs["collectives"](t.Context(), j))
	assert.OK(t, j.Leave(t.Context()))
	<-j.Done()
	assert.ErrorIs(t, j.Barrier(t.Context()), yonder.ErrClosed)
}

func TestRanksMayStartInAnyOrderAndRestart(t *testing.T) {
	long.Only(t)
	c := newCluster(t, "nothing", 3)
	second := c.start(2)
	time.Sleep(100 * time.Millisecond)
	c.start(0, "JOB_DEADLINE=2s").fails(t, "rank 1 has not joined")
	second.fails(t, "rank 0 at", "rank 1 has not joined")

	root, first, twin := c.start(0), c.start(1), c.start(1)
	c.start(2, "YONDER_SIZE=4").fails(t, "its job has 3 ranks")
	c.start(2, "YONDER_RANK=", "RANK=2", "TORCHELASTIC_RUN_ID=other").fails(t, `not of "other"`)
	c.start(2, "YONDER_KEY=0000000000111111111122222").fails(t, "key")
	ended := make(chan *process)
	for _, p := range []*process{first, twin} {
		go func() {
			p.end()
			ended <- p
		}()
	}
	refused := <-ended
	contains(t, refused.output.String(), "rank 1 has joined already")
	assert.OK(t, map[*process]*process{first: twin, twin: first}[refused].Process.Kill())
	<-ended
	time.Sleep(100 * time.Millisecond)
	replacement := c.start(1)
	time.Sleep(time.Second)
	succeed(t, c.start(2), replacement, root)
}
