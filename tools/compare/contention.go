package main

import (
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/measure"
)

// This file has the conditions in which Yonder is idle, or competes for a core or a connection.

func p99(nanoseconds []int64) (microseconds float64) {
	slices.Sort(nanoseconds)
	return float64(nanoseconds[len(nanoseconds)*99/100]) / 1e3
}

// idleCPU returns the percentage of a core that an owner with 100 idle peers uses.
func idleCPU() float64 {
	const period = 5 * time.Second
	c := connect("tcp", startOwner(anyCPU), 8)
	for range 99 {
		must(c.anotherPeer().Load(background, 0))
	}
	time.Sleep(time.Second)
	before := ask(c.peer, reportCPU, 0)[0]
	time.Sleep(period)
	after := ask(c.peer, reportCPU, 0)[0]
	return 100 * float64(after-before) / float64(period)
}

// idleMemory returns the KiB that an owner keeps for each peer that has been busy and is now idle.
func idleMemory(transport string) float64 {
	const peers, size = 100, 4 << 20
	c := connect(transport, startOwner(anyCPU), 8)
	buf := make([]byte, size)
	q := c.node.NewQueue()
	addPeer := func() {
		peer := must(c.node.Dial(background, c.peer.Addr()))
		ask(peer, publishHeap, size) // Heap memory cannot be mapped, so it goes through the engine on shm too.
		remote := must(peer.Lookup(background, "heap"))
		q.Write(remote, buf, 0)
		q.Read(remote, buf, 0)
		for i := range int64(50000) {
			q.FetchAdd(remote, 8*i, 1, new(uint64))
		}
		check(q.Wait(background))
		ask(peer, closeHeap, 0)
	}
	settledMemory := func() int64 {
		time.Sleep(3 * time.Second)
		return ask(c.peer, reportMemory, 0)[0]
	}
	addPeer()
	before := settledMemory()
	for range peers {
		addPeer()
	}
	return float64(settledMemory()-before) / peers / 1024
}

// manyGoroutines returns the rate of 64 goroutines in blocking reads over the rate of one.
func manyGoroutines() float64 {
	addr := serve(lastCPU)
	nanoseconds := bench(addr, "tcp", "get8", "--pin", "--near-cores").Median
	millions := bench(addr, "tcp", "get8", "--pin", "--near-cores", "--goroutines=64").Median
	return millions * nanoseconds / 1e3
}

// pacedReads reads 8 bytes once a millisecond, and returns the p99 of the reads' times.
// If this process is busy, each read is timed from when it was due.
func pacedReads(r *yonder.Remote, busy bool) float64 {
	var took []int64
	buf := make([]byte, 8)
	for end := time.Now().Add(3 * time.Second); time.Now().Before(end); {
		due := time.Now().Add(time.Millisecond)
		time.Sleep(time.Millisecond)
		if !busy {
			due = time.Now() // The timers of an idle Go program are up to 1 ms late by themselves.
		}
		check(r.Read(background, buf, 0))
		took = append(took, int64(time.Since(due)))
	}
	return p99(took)
}

// besideStream times small reads while 1 MiB writes stream to the owner: on the
// reads' own connection if peers is 1, and otherwise on that many others.
func besideStream(peers int) float64 {
	c := connect("tcp", startOwnerApart(), regionSize)
	var streams []*yonder.Remote
	for range peers {
		streams = append(streams, c.anotherPeer())
	}
	if peers == 1 {
		streams[0] = c.remote
	}
	go func() {
		src := must(c.node.Alloc(regionSize, 0)).Bytes()
		q := c.node.NewQueue()
		for n := 1; ; n++ {
			off := n << 20 % regionSize
			q.Write(streams[n%peers], src[off:][:1<<20], int64(off))
			if n%16 == 0 {
				check(q.Wait(background))
			}
		}
	}()
	time.Sleep(500 * time.Millisecond)
	return pacedReads(c.remote, true)
}

// ownerComputes times small reads while the owner has perCore busy goroutines for each core.
func ownerComputes(transport string, perCore int) float64 {
	c := connect(transport, startOwner(anyCPU), 8)
	ask(c.peer, keepComputing, int64(perCore*runtime.NumCPU()))
	time.Sleep(500 * time.Millisecond)
	return pacedReads(c.remote, false)
}

// ownerComputesWithSpareCore has the owner compute on the first CPU, while its engine and the reader share the last.
func ownerComputesWithSpareCore() float64 {
	addr := startOwner(lastCPU)
	check(measure.Pin(lastCPU))
	c := connect("tcp", addr, 8)
	ask(c.peer, computeOnFirstCPU, 0)
	return pacedReads(c.remote, false)
}

// posterComputes posts a burst and then computes without waiting, again and again.
// It returns the p99 of the time from a burst's last post until the owner sees it.
func posterComputes(spareCore bool, shortest, longest int) float64 {
	const bursts, pause = 300, 25 * time.Millisecond
	addr := startOwnerApart()
	if spareCore {
		check(measure.Pin(lastCPU))
		moveToFirstCPU()
	}
	c := connect("tcp", addr, 16)
	reported := make(chan []int64)
	go func() { reported <- ask(c.peer, reportDelays, bursts) }()
	time.Sleep(100 * time.Millisecond)
	q := c.node.NewQueue()
	for {
		for range shortest + rand.IntN(longest-shortest+1) - 1 {
			q.Add(c.remote, 8, 1)
		}
		q.Store(c.remote, 0, uint64(hostClock()))
		compute(pause)
		check(q.Wait(background))
		select {
		case delays := <-reported:
			return p99(delays)
		default:
		}
	}
}

// oneCPU returns the time of get8 with both ends on one CPU over its time with one each.
func oneCPU() float64 {
	usual := bench(serve(lastCPU), "tcp", "get8", "--pin").Median
	return bench(serve(firstCPU), "tcp", "get8", "--pin").Median / usual
}

// oneProcessor returns the time of a small read with both nodes in one pinned process over its time between two.
// `yonder bench` always has its server in another process, so it cannot take this figure.
func oneProcessor() float64 {
	usual := readTime(connect("tcp", startOwnerApart(), 8).remote)
	owner := must(yonder.Open(yonder.Config{Listen: "127.0.0.1:0"}))
	region := must(owner.Alloc(8, yonder.Read))
	_, peer := dial("tcp", owner.Addr())
	return readTime(must(peer.Attach(background, region.Handle()))) / usual
}

// readTime returns the median time of a blocking read of 8 bytes.
func readTime(r *yonder.Remote) float64 {
	const reads = 5000
	buf := make([]byte, 8)
	var samples []float64
	for range 9 {
		start := time.Now()
		for range reads {
			check(r.Read(background, buf, 0))
		}
		samples = append(samples, float64(time.Since(start))/reads)
	}
	return measure.Median(samples)
}
