package soak

import (
	"slices"
	"syscall"
	"time"
)

// A fault befalls one member, and lasts until it is healed.
type fault struct {
	name    string
	network bool // it is not in the member's process
	silent  bool // if it lasts, the others must lose the member
	begin   func(g *group, victim int) (heal func())
}

var allFaults = []fault{
	{name: "kill", silent: true, begin: func(g *group, victim int) func() {
		g.members[victim].kill()
		g.await(func() string { return "" }) // It may have ended by itself just before.
		return func() { g.start(victim) }
	}},
	{name: "freeze", silent: true, begin: func(g *group, victim int) func() {
		g.members[victim].signal(syscall.SIGSTOP)
		return func() { g.members[victim].signal(syscall.SIGCONT) }
	}},
	{name: "revoke", begin: func(g *group, victim int) func() {
		kind := kinds[g.rand.IntN(len(kinds))]
		order[None](g, victim, "Revoke", kind)
		return func() { order[None](g, victim, "Offer", kind) }
	}},
	{name: "hang-up", begin: func(g *group, victim int) func() {
		order[None](g, victim, "HangUp", None{})
		return func() {}
	}},
	{name: "partition", network: true, silent: true, begin: func(g *group, victim int) func() {
		wires := g.hosts[victim].wires
		return g.drop(wires[:1+g.rand.IntN(len(wires))], 100, 0)
	}},
	{name: "loss", network: true, begin: func(g *group, victim int) func() {
		return g.drop(g.someWires(victim), 1+g.rand.IntN(30), 0)
	}},
	// Heartbeats pass and data does not, as with a wrong MTU.
	{name: "black-hole", network: true, begin: func(g *group, victim int) func() {
		return g.drop(g.someWires(victim), 100, 1000)
	}},
}

func (g *group) someWires(victim int) []wire {
	wires := slices.Clone(g.hosts[victim].wires)
	g.rand.Shuffle(len(wires), func(i, j int) { wires[i], wires[j] = wires[j], wires[i] })
	return wires[:1+g.rand.IntN(len(wires))]
}

// draw takes each fault once before any twice. Member 0 is never killed, so that its leaks add up.
func (g *group) draw() (f fault, victim int) {
	if len(g.deck) == 0 {
		g.deck = g.rand.Perm(len(allFaults))
	}
	f, g.deck = allFaults[g.deck[0]], g.deck[1:]
	if *only != "" {
		f = allFaults[slices.IndexFunc(allFaults, func(f fault) bool { return f.name == *only })]
	}
	if f.name == "kill" {
		return f, 1 + g.rand.IntN(members-1)
	}
	return f, g.rand.IntN(members)
}

// strike has one fault or two overlap, and heals them in any order.
func (g *group) strike() {
	first, victim := g.draw()
	lasting := first.silent && g.rand.IntN(2) == 0
	heals, busy := []func(){g.begin(first, victim, lasting)}, -1
	if g.rand.IntN(2) == 0 {
		if second, other := g.draw(); first.network != second.network || !first.network && other != victim {
			g.linger(*peerTimeout / 2)
			heals = append(heals, g.begin(second, other, false))
			if !second.network {
				busy = other
			}
		}
	}
	switch {
	case lasting:
		g.awaitEach("lose its owner", func(user, owner int) bool { return owner == victim && user != busy }, (*progress).losses)
	case first.silent:
		g.linger(*peerTimeout)
	default:
		g.linger(*peerTimeout * 2)
	}
	for _, i := range g.rand.Perm(len(heals)) {
		heals[i]()
		g.linger(*peerTimeout / 4)
	}
}

func (g *group) begin(f fault, victim int, lasting bool) (heal func()) {
	name := f.name
	if lasting {
		name += "-until-lost"
	}
	g.faults[name]++
	g.struck++
	g.note("%s of member %d", name, victim)
	return f.begin(g, victim)
}

func (g *group) linger(most time.Duration) {
	time.Sleep(time.Duration(g.rand.Int64N(int64(most))) >> g.rand.IntN(3))
}
