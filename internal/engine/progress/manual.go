package progress

import "slices"

// A Manual is a pool with no goroutines. Its tasks run only in Turn, so that a simulation can choose their order.
type Manual struct {
	*Pool
	worker *worker
}

// NewManual returns a Manual with no tasks.
func NewManual() *Manual {
	p := NewPool(0)
	p.manual = true
	return &Manual{p, p.newWorker()}
}

// Runnable returns how many tasks a worker would be stepping now, and puts them in the order of their creation.
func (m *Manual) Runnable() int {
	w := m.worker
	w.collect()
	slices.SortFunc(w.active, func(a, b *Task) int { return a.number - b.number })
	return len(w.active)
}

// Turn steps the runnable task with index i once.
func (m *Manual) Turn(i int) {
	w := m.worker
	if w.turn(w.active[i]) == Idle {
		w.active = slices.Delete(w.active, i, i+1)
	}
}
