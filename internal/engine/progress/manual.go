package progress

import "slices"

// A Manual is a pool whose tasks run only when it is told, so that a simulation can choose their order.
type Manual struct {
	*Pool
	worker *worker
}

// NewManual returns such a pool.
func NewManual() *Manual {
	p := NewPool(0)
	p.manual = true
	return &Manual{p, p.newWorker()}
}

// Runnable returns how many tasks a worker would be stepping now.
func (m *Manual) Runnable() int {
	w := m.worker
	w.collect()
	slices.SortFunc(w.hot, func(a, b *Task) int { return a.number - b.number })
	return len(w.hot)
}

// Turn gives one of them its turn.
func (m *Manual) Turn(i int) {
	if w := m.worker; w.turn(w.hot[i]) == Idle {
		w.hot = slices.Delete(w.hot, i, i+1)
	}
}
