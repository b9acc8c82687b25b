// This example shows a hash table that is spread over the ranks of a job. Inserts and lookups
// use only remote atomics. Start it by itself, or under mpirun, srun or torchrun.
package main

import (
	"context"
	"encoding/binary"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/job"
)

var count = flag.Int("keys", 100000, "the keys that each rank inserts")

// keysOf returns keys that no other rank has, and their values.
func keysOf(rank int) (keys, values []uint64) {
	for i := range *count {
		x := uint64(rank)<<32 + uint64(i) + 1
		x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
		x = (x ^ x>>27) * 0x94d049bb133111eb
		keys = append(keys, x^x>>31)
		values = append(values, uint64(rank*(*count)+i+1))
	}
	return keys, values
}

func main() {
	flag.Parse()
	ctx := context.Background()
	j := must(job.Join(ctx, yonder.Config{}))
	t := must(newTable(ctx, j, 4*uint64(*count)+64))
	mine := t.space.Local().Bytes()
	clear(mine) // The memory is zeroed already. This faults its pages in before the clock starts.
	keys, values := keysOf(j.Rank())
	theirs, want := keysOf((j.Rank() + 1) % j.Size())

	check(j.Barrier(ctx))
	began := time.Now()
	check(t.insert(ctx, keys, values))
	check(j.Barrier(ctx))
	got := must(t.lookUp(ctx, theirs))
	check(j.Barrier(ctx))
	rate := float64(2**count*j.Size()) / time.Since(began).Seconds()

	// Each rank checks the values that it found, checks that keys which nobody inserted are absent, and counts its used slots.
	var wrong, held int64
	absent, _ := keysOf(j.Size() + j.Rank())
	for i, value := range must(t.lookUp(ctx, absent)) {
		if value != 0 || got[i] != want[i] {
			wrong++
		}
	}
	for off := 0; off < len(mine); off += slotSize {
		if binary.LittleEndian.Uint64(mine[off:]) != 0 {
			held++
		}
	}
	totals := must(job.AllReduce(ctx, j, job.Sum, wrong, held))
	if totals[0] > 0 || totals[1] != int64(*count*j.Size()) {
		log.Fatalf("%d lookups are wrong, and the table has %d keys", totals[0], totals[1])
	}
	if j.Rank() == 0 {
		fmt.Printf("%d keys in a job of %d are verified\n", totals[1], j.Size())
		fmt.Fprintf(os.Stderr, "%.4g million inserts and lookups a second; launcher: %s; %v\n", rate/1e6, j.Launcher(), t.space.At(j.Size()-1).Path())
	}
	check(j.Leave(ctx))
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
