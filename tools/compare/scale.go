package main

import (
	"math"
	"net"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/bench"
)

// The conditions of distance and of size.

// shape forwards connections to addr. It holds each piece for delay, and lets a connection carry rate bytes a second each way.
func shape(addr string, delay time.Duration, rate float64) string {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for {
			front := must(l.Accept())
			back := must(net.Dial("tcp", addr))
			go forward(front, back, delay, rate)
			go forward(back, front, delay, rate)
		}
	}()
	return l.Addr().String()
}

func forward(from, to net.Conn, delay time.Duration, rate float64) {
	type piece struct {
		data []byte
		due  time.Time
	}
	line := make(chan piece, 1024)
	defer close(line)
	go func() {
		defer to.Close()
		for p := range line {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data)
		}
	}()
	var sent time.Time
	for buf := make([]byte, 64<<10); ; {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		if now := time.Now(); sent.Before(now) {
			sent = now
		}
		sent = sent.Add(time.Duration(float64(n) / rate * 1e9))
		line <- piece{slices.Clone(buf[:n]), sent.Add(delay)}
	}
}

// farAway uses a delay that is long beside the forwarder's own cost, and beside the grain of Go's timers.
func farAway() (most float64) {
	addr := shape(must(startOwner(anyCPU)), 5*time.Millisecond, 1e12)
	trip := get8Time(addr)
	for _, w := range bench.Standard {
		if w.Unit() == "Mop/s" {
			window := float64(w.Depth) / must(measureAt(overTCP, addr, w, nil)).Median * 1e3
			most = max(most, window/trip)
		}
	}
	return most
}

func capped() float64 {
	const limit = 100e6
	addr := shape(must(startOwner(anyCPU)), 0, limit)
	betweenHosts, least := overTCP, math.Inf(1)
	betweenHosts.Stripes = 4
	for _, w := range bench.Standard {
		if w.Unit() == "GB/s" {
			least = min(least, must(measureAt(betweenHosts, addr, w, nil)).Median*1e9/limit)
		}
	}
	return least
}

// A load is windows of random adds to a region of some times the usual size, through each of some peers in turn.
type load struct{ regions, peers, depth int }

// tenfold returns the cost of an add under one load over that under the other.
func tenfold(large, small load) float64 {
	v := meet("tcp", apart(), int64(large.regions)*bench.RegionSize)
	var remotes []*yonder.Remote
	for range large.peers {
		remotes = append(remotes, v.again())
	}
	q, x := v.node.NewQueue(), uint64(1)
	cost := func(l load) float64 {
		start, ops, words := time.Now(), 0, uint64(l.regions)*bench.RegionSize/8
		for ; time.Since(start) < 60*time.Millisecond; ops += l.depth {
			for range l.depth / l.peers {
				for _, r := range remotes[:l.peers] {
					x = x*6364136223846793005 + 1
					q.Add(r, int64(x>>32*words>>32*8), 1)
				}
			}
			check(q.Wait(background))
		}
		return float64(time.Since(start)) / float64(ops)
	}
	var ratios []result
	for range 15 {
		ratios = append(ratios, result{Median: cost(large) / cost(small)})
	}
	return summarise(ratios).Median
}
