package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/memory/memops"
	"github.com/yonder-rdma/yonder/internal/scratch"
)

// A chore is something for the owner's program to do. One of its fields is set.
type chore struct {
	Publish int64 // this many bytes, as "r"
	Compute int   // in this many goroutines, for good
	Aside   bool  // as Compute in one, on the first CPU
	Weigh   bool  // answers with the bytes that the process has in memory
	Await   int   // this many times in the first word of "r", and answers with how late each came
}

func ask(p *yonder.Peer, c chore) (answer []int64) {
	check(json.Unmarshal(must(scratch.Run(context.Background(), p, must(json.Marshal(c)))), &answer))
	return answer
}

// A chorist does chores, one at a time.
type chorist struct{ published *yonder.Region }

func (o *chorist) do(_ context.Context, s *scratch.Server, _ *yonder.Peer, job json.RawMessage) (json.RawMessage, error) {
	var c chore
	check(json.Unmarshal(job, &c))
	if c.Publish > 0 {
		o.published = must(s.Node.Alloc(c.Publish, yonder.Read|yonder.Write|yonder.Atomic))
		check(o.published.Publish("r"))
	}
	for range c.Compute {
		time.AfterFunc(100*time.Millisecond, func() { compute(time.Minute) })
	}
	if c.Aside {
		go func() {
			moveAside()
			compute(time.Minute)
		}()
	}
	var answer []int64
	if c.Weigh {
		answer = append(answer, resident())
	}
	if c.Await > 0 {
		runtime.GOMAXPROCS(2) // The watching must not starve the engine.
	}
	for len(answer) < c.Await {
		if posted := atomic.SwapUint64(memops.Word(o.published.Bytes(), 0), 0); posted != 0 {
			answer = append(answer, hostClock()-int64(posted))
		}
		nap(50 * time.Microsecond)
	}
	return json.Marshal(answer)
}

// moveAside gives this goroutine a processor more, and the first CPU. With only two
// CPUs the kernel has to be told which is the spare one, since the peer needs it too.
func moveAside() {
	var first unix.CPUSet
	first.Set(firstCPU)
	runtime.GOMAXPROCS(2)
	runtime.LockOSThread()
	check(unix.SchedSetaffinity(0, &first))
}

func compute(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
	}
}

// nap is finer than time.Sleep, and needs no help from Go's timers.
func nap(d time.Duration) { _ = unix.Nanosleep(new(unix.NsecToTimespec(int64(d))), nil) }

// hostClock reads the same in every process.
func hostClock() int64 {
	var now unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_MONOTONIC, &now))
	return now.Nano()
}

func resident() (bytes int64) {
	runtime.GC() // With the next, it empties the pools.
	debug.FreeOSMemory()
	_, rest, _ := strings.Cut(string(must(os.ReadFile("/proc/self/status"))), "VmRSS:")
	must(fmt.Sscan(rest, &bytes))
	return bytes << 10
}
