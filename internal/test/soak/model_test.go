package soak

import (
	"bytes"
	"fmt"
	"slices"
)

// A span is bytes at an offset.
type span struct {
	off  int
	data []byte
}

func (s span) covers(i int) bool { return s.off <= i && i < s.off+len(s.data) }

// A model predicts the bytes that only one worker changes.
type model struct {
	known         []byte
	uncertain     []span // changes that may or may not have been applied, until settle
	lastUncertain []span // the last ones that were settled, to tell a late write from a wrong byte
}

func (m *model) reset() {
	clear(m.known)
	m.uncertain, m.lastUncertain = nil, nil
}

// settle resolves the uncertain changes from all of the bytes, as read after a later write had succeeded.
// Outside that write each byte may come from an uncertain change, but none may be applied from now on.
func (m *model) settle(got []byte, later span) {
	for _, d := range m.uncertain {
		for i, b := range d.data {
			if got[d.off+i] == b && !later.covers(d.off+i) {
				m.known[d.off+i] = b
			}
		}
	}
	if m.uncertain != nil {
		m.lastUncertain, m.uncertain = m.uncertain, nil
	}
}

// compare returns an error if bytes that were read differ from the model. The error starts with name, unless it is a late write.
func (m *model) compare(got span, name string) error {
	want := m.known[got.off:][:len(got.data)]
	if bytes.Equal(got.data, want) {
		return nil
	}
	i := 0
	for got.data[i] == want[i] {
		i++
	}
	if slices.ContainsFunc(m.lastUncertain, func(g span) bool { return g.covers(got.off+i) && g.data[got.off+i-g.off] == got.data[i] }) {
		name = "a late write"
	}
	end := min(i+16, len(want))
	return fmt.Errorf("%s: %d bytes read at %d have %x and not %x, from %d", name, len(want), got.off, got.data[i:end], want[i:end], got.off+i)
}
