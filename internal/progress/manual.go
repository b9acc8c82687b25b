package progress

import "slices"

// A Manual is a pool whose tasks run only when it is told, so that a simulation can choose their order.
type Manual struct {
	*Pool
	hot []*Task
}

// NewManual returns such a pool.
func NewManual() *Manual {
	p := NewPool(0)
	p.manual = true
	p.newWorker()
	return &Manual{Pool: p}
}

// Runnable returns how many tasks a worker would be stepping now.
func (m *Manual) Runnable() int {
	m.hot = m.workers[0].collect(m.hot)
	slices.SortFunc(m.hot, func(a, b *Task) int { return a.number - b.number })
	return len(m.hot)
}

// Turn gives one of them its turn.
func (m *Manual) Turn(i int) {
	t := m.hot[i]
	if t.hot = t.turn() != Idle; !t.hot {
		m.hot = slices.Delete(m.hot, i, i+1)
	}
}
