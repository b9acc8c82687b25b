package transport

import "testing"

// A waiter is named by its flow's letter and its own number.
type waiter struct {
	name   string
	pieces int
	place  Place[waiter]
}

func (w *waiter) join(turns *RoundRobin[waiter]) { turns.Add(uint64(w.name[0]), w, &w.place) }

func TestFlowsTakeTurnsAndKeepTheirOwnOrder(t *testing.T) {
	var turns RoundRobin[waiter]
	waiters := map[string]*waiter{}
	for _, name := range []string{"a1", "a2", "a3", "b1", "c1", "b2", "d1", "b3"} {
		waiters[name] = &waiter{name: name, pieces: 1}
		waiters[name].join(&turns)
	}
	waiters["a1"].pieces = 2
	for _, name := range []string{"a2", "c1", "b3", "c1"} {
		turns.Remove(&waiters[name].place)
	}
	if turns.Len() != 5 || turns.Flows() != 3 || turns.Last().name != "a3" {
		t.Fatalf("%d items in %d flows, and the first ends in %s", turns.Len(), turns.Flows(), turns.Last().name)
	}
	order := ""
	for turns.Len() > 0 {
		w := turns.Next()
		order += w.name + " "
		w.pieces--
		turns.Pass(w.pieces == 0)
		if w.place.Waiting() != (w.pieces > 0) {
			t.Errorf("%s has %d pieces left, and Waiting is %v", w.name, w.pieces, w.place.Waiting())
		}
	}
	if want := "a1 b1 d1 a1 b2 a3 "; order != want {
		t.Errorf("the order is %q, want %q", order, want)
	}
}

func TestTakingTurnsAllocatesNothing(t *testing.T) {
	var turns RoundRobin[waiter]
	waiters := make([]waiter, 64)
	var flow uint64
	allocations := testing.AllocsPerRun(100, func() {
		for i := range waiters {
			flow++
			turns.Add(flow/2, &waiters[i], &waiters[i].place)
		}
		for turns.Len() > 0 {
			turns.Pass(true)
		}
	})
	if allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}
