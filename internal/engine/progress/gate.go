package progress

import (
	"slices"
	"sync"
	"sync/atomic"
)

// A Waker is told that it may be able to go on. Wake must not block.
type Waker interface{ Wake() }

// A Gate is open while nobody holds it. The zero Gate is open.
type Gate struct {
	holds  atomic.Int32
	mu     sync.Mutex
	wakers []Waker
}

// diverted is a bit in holds, so that one load tells both.
const diverted = 1 << 30

// Open reports whether the gate is open.
func (g *Gate) Open() bool { return g.holds.Load()&^diverted == 0 }

// Clear reports whether a load or a store may pass with no further look.
func (g *Gate) Clear() bool { return g.holds.Load() == 0 }

// Divert makes Clear false for good.
func (g *Gate) Divert() { g.holds.Or(diverted) }

// Hold shuts the gate until Release.
func (g *Gate) Hold() { g.holds.Add(1) }

// Release ends a Hold.
func (g *Gate) Release() {
	if g.holds.Add(-1)&^diverted == 0 {
		g.Ring()
	}
}

// Await wakes w at the next Ring. The caller looks at the gate again afterwards.
func (g *Gate) Await(w Waker) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !slices.Contains(g.wakers, w) {
		g.wakers = append(g.wakers, w)
	}
}

// Ring wakes those that await the gate, in the order in which they came.
func (g *Gate) Ring() {
	g.mu.Lock()
	wakers := g.wakers
	g.wakers = nil
	g.mu.Unlock()
	for _, w := range wakers {
		w.Wake()
	}
}
