package main

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/bench"
	"github.com/yonder-rdma/yonder/internal/scratch"
)

// The conditions in which Yonder shares a core, or should leave it alone.

func p99(nanoseconds []int64) (microseconds float64) {
	slices.Sort(nanoseconds)
	return float64(nanoseconds[len(nanoseconds)*99/100]) / 1e3
}

func idleCPU() float64 {
	const quiet = 5 * time.Second
	v := meet("tcp", must(startOwner(anyCPU)), 8)
	for range 99 {
		must(v.again().Load(background, 0))
	}
	time.Sleep(time.Second)
	before := must(scratch.CPU(background, v.peer))
	time.Sleep(quiet)
	return 100 * float64(must(scratch.CPU(background, v.peer))-before) / float64(quiet)
}

func idleMemory(transport string) float64 {
	const peers, size = 100, 4 << 20
	v := meet(transport, must(startOwner(anyCPU)), 8)
	buf, q := make([]byte, size), v.node.NewQueue()
	visitor := func() {
		peer := must(v.node.Dial(background, v.peer.Addr()))
		loan := must(scratch.Borrow(background, peer, scratch.Register, size)) // It needs the engine on shm too.
		q.Write(loan.Remote, buf, 0)
		q.Read(loan.Remote, buf, 0)
		for i := range int64(50000) {
			q.FetchAdd(loan.Remote, 8*i, 1, new(uint64))
		}
		check(q.Wait(background))
		check(loan.Release(background))
	}
	weigh := func() int64 {
		time.Sleep(3 * time.Second)
		return ask(v.peer, chore{Weigh: true})[0]
	}
	visitor()
	before := weigh()
	for range peers {
		visitor()
	}
	return float64(weigh()-before) / peers / 1024
}

func goroutines() float64 {
	addr, cores := apart(), must(watchCores(lastCPU))
	get8 := bench.Standard[0]
	one := must(measureAt(overTCP, addr, get8, cores.vet)).Median
	get8.Goroutines = 64
	return must(measureAt(overTCP, addr, get8, cores.vet)).Median * one / 1e3
}

// pacedReads returns the p99 of reads that are due one a millisecond. In a
// process that is busy, each is timed from when it was due.
func pacedReads(r *yonder.Remote, busy bool) float64 {
	var took []int64
	buf := make([]byte, 8)
	for end := time.Now().Add(3 * time.Second); time.Now().Before(end); {
		due := time.Now().Add(time.Millisecond)
		time.Sleep(time.Millisecond)
		if !busy {
			due = time.Now() // An idle Go program's timers are up to 1 ms late by themselves.
		}
		check(r.Read(background, buf, 0))
		took = append(took, int64(time.Since(due)))
	}
	return p99(took)
}

func besideStream(peers int) float64 {
	v := meet("tcp", apart(), bench.RegionSize)
	var streams []*yonder.Remote
	for range peers {
		streams = append(streams, v.again())
	}
	if peers == 1 {
		streams[0] = v.r
	}
	go func() {
		src := must(v.node.Alloc(bench.RegionSize, 0)).Bytes()
		for q, n := v.node.NewQueue(), 0; ; check(q.Wait(background)) {
			for range 16 {
				n++
				q.Write(streams[n%peers], src[n%64<<20:][:1<<20], int64(n%64<<20))
			}
		}
	}()
	time.Sleep(500 * time.Millisecond)
	return pacedReads(v.r, true)
}

func ownerComputes(transport string, eachCore int) float64 {
	v := meet(transport, must(startOwner(anyCPU)), 8)
	ask(v.peer, chore{Compute: eachCore * runtime.NumCPU()})
	time.Sleep(500 * time.Millisecond)
	return pacedReads(v.r, false)
}

func ownerComputesAside() float64 {
	v := meet("tcp", place(lastCPU, lastCPU), 8)
	ask(v.peer, chore{Aside: true})
	return pacedReads(v.r, false)
}

// posterComputes times the last post of each burst, from the post until the owner sees it.
func posterComputes(spare bool, shortest, longest int) float64 {
	const bursts, pause = 300, 25 * time.Millisecond
	addr := apart()
	if spare {
		check(bench.Pin(lastCPU))
		moveAside()
	}
	v := meet("tcp", addr, 16)
	lateness := make(chan []int64)
	go func() { lateness <- ask(v.peer, chore{Await: bursts}) }()
	time.Sleep(100 * time.Millisecond)
	for q := v.node.NewQueue(); ; {
		for range shortest + rand.IntN(longest-shortest+1) - 1 {
			q.Add(v.r, 8, 1)
		}
		q.Store(v.r, 0, uint64(hostClock()))
		compute(pause)
		check(q.Wait(background))
		select {
		case late := <-lateness:
			return p99(late)
		default:
		}
	}
}

func get8Time(addr string) float64 {
	return must(measureAt(overTCP, addr, bench.Standard[0], nil)).Median
}

func oneCPU() float64 {
	beside := must(startOwner(firstCPU))
	usual := get8Time(apart())
	return get8Time(beside) / usual
}

func oneProcessor() float64 {
	usual := get8Time(apart())
	node := must(yonder.Open(yonder.Config{Listen: "127.0.0.1:0"}))
	go (&scratch.Server{Node: node, Limit: bench.RegionSize}).Serve(background)
	return get8Time(node.Addr()) / usual
}
