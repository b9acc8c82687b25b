package main

import (
	"net"
	"slices"
	"time"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/measure"
)

// This file has the conditions of distance and of size.

// startProxy forwards connections to addr, and returns its own address.
// It delays the data, and limits each connection to rate bytes a second in each direction.
func startProxy(addr string, delay time.Duration, rate float64) string {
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
	inFlight := make(chan piece, 1024)
	defer close(inFlight)
	go func() {
		defer to.Close()
		for p := range inFlight {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data)
		}
	}()
	var sent time.Time
	buf := make([]byte, 64<<10)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return
		}
		if now := time.Now(); sent.Before(now) {
			sent = now
		}
		sent = sent.Add(time.Duration(float64(n) / rate * 1e9))
		inFlight <- piece{slices.Clone(buf[:n]), sent.Add(delay)}
	}
}

// longRoundTrip returns how many round trips a window of the slowest rate workload takes.
// The delay is long beside the proxy's own cost, and beside the grain of Go's timers.
func longRoundTrip() (most float64) {
	addr := startProxy(serve(anyCPU), 5*time.Millisecond, 1e12)
	trip := bench(addr, "tcp", "get8").Median
	for _, w := range workloads {
		if w.unit == "Mop/s" {
			r := bench(addr, "tcp", w.name)
			window := float64(r.Depth) / r.Median * 1e3
			most = max(most, window/trip)
		}
	}
	return most
}

// cappedConnection returns the bandwidth of the slower large workload over what one connection may carry.
func cappedConnection() float64 {
	const bytesPerSecond = 100e6
	addr := startProxy(serve(anyCPU), 0, bytesPerSecond)
	writes := bench(addr, "tcp", "put1m", "--stripes=4").Median
	reads := bench(addr, "tcp", "get1m", "--stripes=4").Median
	return min(writes, reads) * 1e9 / bytesPerSecond
}

// A load is windows of adds at random places, spread evenly over some peers.
type load struct {
	regions int // the memory that is touched, in multiples of regionSize
	peers   int
	depth   int // adds in a window
}

// costRatio returns the cost of an add under the large load over its cost under the small one.
func costRatio(large, small load) float64 {
	c := connect("tcp", startOwnerApart(), int64(large.regions)*regionSize)
	var remotes []*yonder.Remote
	for range large.peers {
		remotes = append(remotes, c.anotherPeer())
	}
	q := c.node.NewQueue()
	x := uint64(1)
	cost := func(l load) float64 {
		words := uint64(l.regions) * regionSize / 8
		ops := 0
		start := time.Now()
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
	var ratios []float64
	for range 15 {
		ratios = append(ratios, cost(large)/cost(small))
	}
	return measure.Median(ratios)
}
