// This example shows a job: the ranks share one table, and update it at random places, as
// the RandomAccess benchmark (GUPS) does. Start it by itself, or under mpirun, srun or torchrun.
package main

import (
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/bits"
	"os"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/job"
)

// window is how many updates the benchmark's rules let a rank have under way.
const window = 1024

var (
	words   = flag.Uint64("words", 1<<20, "the table's words at each rank")
	updates = flag.Int("updates", 1<<20, "the updates that each rank makes")
)

func main() {
	flag.Parse()
	ctx := context.Background()
	j := must(job.Join(ctx, yonder.Config{}))
	table := must(j.Alloc(ctx, int64(8**words), yonder.Read|yonder.Atomic))
	mine := table.Local().Bytes()
	clear(mine) // The memory is zeroed already. This faults its pages in before the clock starts.

	check(j.Barrier(ctx))
	began := time.Now()
	sent := update(ctx, j, table)
	check(j.Barrier(ctx))
	rate := float64(*updates*j.Size()) / time.Since(began).Seconds()

	// Updates are XORs. So the XOR of the whole table must equal that of all updates, and repeating them must leave zeros.
	held, _ := summarise(mine)
	balance := must(job.AllReduce(ctx, j, func(a, b uint64) uint64 { return a ^ b }, sent^held))[0]
	update(ctx, j, table)
	check(j.Barrier(ctx))
	_, left := summarise(mine)
	if wrong := must(job.AllReduce(ctx, j, job.Sum, left))[0]; wrong > 0 || balance != 0 {
		log.Fatalf("%d words are wrong, and the checksum is off by %#x", wrong, balance)
	}
	if j.Rank() == 0 {
		fmt.Printf("%d updates by a job of %d are verified\n", *updates*j.Size(), j.Size())
		fmt.Fprintf(os.Stderr, "%.4g million updates a second; %v\n", rate/1e6, table.At(j.Size()-1).Path())
	}
	check(j.Leave(ctx))
}

// update makes this rank's updates, and returns their exclusive or.
func update(ctx context.Context, j *job.Job, table *job.Space) (sum uint64) {
	queue := j.Node().NewQueue()
	defer queue.Close()
	ranks := uint64(j.Size())
	x := 0x9e3779b97f4a7c15 * uint64(j.Rank()+1) // the state of a xorshift generator
	for i := range *updates {
		x ^= x << 13
		x ^= x >> 7
		x ^= x << 17
		// The high half of a product scales x to a range, without a division.
		rank, rest := bits.Mul64(x, ranks)
		word, _ := bits.Mul64(rest, *words)
		queue.Xor(table.At(int(rank)), int64(8*word), x)
		sum ^= x
		if i%window == window-1 {
			check(wait(ctx, j, queue))
		}
	}
	check(wait(ctx, j, queue))
	return sum
}

// wait waits for the queue. If a peer is lost, it waits for the job to fail too. The job's
// error names the rank that failed first, and the others hear of it before this rank exits.
func wait(ctx context.Context, j *job.Job, queue *yonder.Queue) error {
	err := queue.Wait(ctx)
	if errors.Is(err, yonder.ErrPeerLost) {
		<-j.Done()
		return j.Err()
	}
	return err
}

// summarise returns the exclusive or of the words, and how many are not zero.
func summarise(b []byte) (sum, set uint64) {
	for ; len(b) > 0; b = b[8:] {
		if word := binary.LittleEndian.Uint64(b); word != 0 {
			sum ^= word
			set++
		}
	}
	return sum, set
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
