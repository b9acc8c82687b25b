package job

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/test/assert"
	"github.com/yonder-rdma/yonder/internal/test/long"
)

func init() {
	programs["large"] = func(ctx context.Context, j *Job) error {
		size := orPanic(strconv.Atoi(os.Getenv("JOB_BYTES")))
		// The pattern's length is prime, so a piece in the wrong place shows.
		of := func(rank, size int) []byte { return bytes.Repeat(fmt.Appendf(nil, "rank %d says", rank), size/11) }
		const maxWaiting = 2 << 20 // for each rank that sends here
		// The last rank comes late to each collective, so the others have already sent it all that they send eagerly.
		late := func() {
			if j.Rank() == j.Size()-1 {
				time.Sleep(300 * time.Millisecond)
				j.mesh.mu.Lock()
				defer j.mesh.mu.Unlock()
				expect(j.mesh.inbox.unread <= maxWaiting*len(j.mesh.successors()), "little is unread")
			}
		}
		late()
		for rank, part := range orPanic(j.AllGather(ctx, of(j.Rank(), size/j.Size()+j.Rank()*11))) {
			expect(bytes.Equal(part, of(rank, size/j.Size()+rank*11)), "each rank's bytes are in their place")
		}
		news := of(1, size)
		late()
		expect(bytes.Equal(orPanic(j.Broadcast(ctx, 1, map[bool][]byte{true: news}[j.Rank() == 1])), news), "the root's bytes arrive")
		values := make([]int64, size/8)
		for i := range values {
			values[i] = int64(i + j.Rank())
		}
		late()
		sums := orPanic(AllReduce(ctx, j, Sum, values...))
		for i := range values {
			values[i] = int64(j.Size()*i + j.Size()*(j.Size()-1)/2)
		}
		expect(slices.Equal(sums, values), "each value is summed")
		return nil
	}
}

func TestLargeCollectivesLeaveLittleUnread(t *testing.T) {
	long.Only(t)
	succeed(t, newCluster(t, "large", 5, fmt.Sprint("JOB_BYTES=", 30<<20), "YONDER_TRANSPORTS=tcp").startAll(5)...)
}

func TestCollectivesMoveMoreThan256MiB(t *testing.T) {
	long.Only(t) // It takes 3 GiB of memory.
	succeed(t, newCluster(t, "large", 2, fmt.Sprint("JOB_BYTES=", 260<<20)).startAll(2)...)
}

func TestAStepLargerThanMemoryIsRefused(t *testing.T) {
	m, member := isolatedMesh()
	m.handle(member, fmt.Appendf(nil, `{"from":1,"in":"Broadcast","more":%d}`+"\nx", math.MaxInt))
	_, err := m.receive(t.Context(), -1, "Broadcast", allocate)
	assert.ErrorIs(t, err, yonder.ErrTooLarge)
}
