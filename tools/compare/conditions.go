package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"

	"github.com/yonder-rdma/yonder/internal/measure"
)

// A condition is a measurement of Yonder alone in an awkward situation. Each runs in a process of its own.
type condition struct {
	name, what, unit string
	goal             float64 // 0 if there is none
	atLeast          bool    // the goal is a minimum, not a maximum
	measure          func() float64
}

var conditions = []condition{
	{"idle-cpu", "A node with 100 idle peers", "% of a core", 1, false, idleCPU},
	{"idle-tcp", "Memory of a peer that has been busy and is idle, tcp", "KiB", 256, false, func() float64 { return idleMemory("tcp") }},
	{"idle-encrypted", "The same, encrypted", "KiB", 256, false, func() float64 { return idleMemory(encrypted) }},
	{"idle-shm", "The same, shm", "KiB", 256, false, func() float64 { return idleMemory("shm") }},
	{"goroutines", "64 goroutines in blocking calls on one `Remote`", "× the rate of one", 10, true, manyGoroutines},
	{"stream", "`get8` beside a stream of 1 MiB writes to the same peer", "µs, p99", 1000, false, func() float64 { return besideStream(1) }},
	{"flood", "`get8` while four other peers stream to the owner", "µs, p99", 0, false, func() float64 { return besideStream(4) }},
	{"owner-spare", "`get8` each millisecond while the owner computes, a core to spare", "µs, p99", 1000, false, ownerComputesWithSpareCore},
	{"owner-full", "The same, with none", "µs, p99", 10000, false, func() float64 { return ownerComputes("tcp", 1) }},
	{"owner-crowded", "The same, with eight busy goroutines for each core", "µs, p99", 10000, false, func() float64 { return ownerComputes("tcp", 8) }},
	{"owner-encrypted", "The same, encrypted", "µs, p99", 10000, false, func() float64 { return ownerComputes(encrypted, 8) }},
	{"poster-spare", "Bursts of 1 to 2,000 posts land while the poster computes, a core to spare", "µs, p99", 2000, false, func() float64 { return posterComputes(true, 1, 2000) }},
	{"poster-short", "With none, bursts of 1 to 100", "µs, p99", 10000, false, func() float64 { return posterComputes(false, 1, 100) }},
	{"poster-steady", "With none, bursts of 2,000", "µs, p99", 10000, false, func() float64 { return posterComputes(false, 2000, 2000) }},
	{"poster-erratic", "With none, bursts of 1 to 2,000", "µs, p99", 10000, false, func() float64 { return posterComputes(false, 1, 2000) }},
	{"one-cpu", "`get8` with both ends on one CPU", "× its usual time", 5, false, oneCPU},
	{"one-proc", "`get8` with both nodes in one process and `GOMAXPROCS=1`", "× its usual time", 5, false, oneProcessor},
	{"far", "The slowest rate workload, over a round trip of 10 ms", "round trips a window", 1.5, false, longRoundTrip},
	{"capped", "`put1m` or `get1m`, the slower, where one connection is capped", "× the cap", 0, true, cappedConnection},
	{"region", "An add, with ten times the region", "× its cost", 0, false, func() float64 { return costRatio(load{10, 1, 4096}, load{1, 1, 4096}) }},
	{"depth", "An add, with ten times the queue depth", "× its cost", 0, false, func() float64 { return costRatio(load{1, 1, 40960}, load{1, 1, 4096}) }},
	{"peers", "An add, with 100 peers and not 10, and 400 posts to each", "× its cost", 0, false, func() float64 { return costRatio(load{1, 100, 40000}, load{1, 10, 4000}) }},
}

func (c condition) String() string { return c.name }

func (p plan) runConditions(s script) error {
	table := [][]string{{"Condition", "Median", "Unit", "Goal"}}
	for _, c := range conditions {
		if !p.workloads.has(c.name) {
			continue
		}
		var rounds []result
		for range p.rounds {
			r, err := s.runRole("condition", c.name)
			if err != nil {
				return err
			}
			rounds = append(rounds, r)
		}
		fmt.Fprintln(os.Stderr, c.name, rounds)
		median := summarise(rounds).Median
		table = append(table, []string{c.what, measure.Digits(median), c.unit, c.judge(median)})
	}
	printTable(os.Stdout, table)
	return nil
}

func (c condition) judge(figure float64) string {
	goal := fmt.Sprint("under ", c.goal)
	if c.atLeast {
		goal = fmt.Sprint(c.goal, " or more")
	}
	switch {
	case c.goal == 0:
		return ""
	case (figure >= c.goal) != c.atLeast:
		return "missed: " + goal
	}
	return goal
}

func runCondition(args []string) error {
	c := conditions[slices.Index(names(conditions), args[0])]
	return json.NewEncoder(os.Stdout).Encode(result{c.measure(), "near"})
}
