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

// A model is what some bytes must hold that one worker alone changes.
type model struct {
	known  []byte
	doubts []span // uncertain changes, until settle
	ghosts []span // the latest that were uncertain, to tell a late write from a wrong byte
}

func (m *model) reset() {
	clear(m.known)
	m.doubts, m.ghosts = nil, nil
}

// settle ends the doubts. It is given all of the bytes, read after a later write had succeeded.
// Outside that write, each byte may be an uncertain change's. From now on none may become so.
func (m *model) settle(got []byte, later span) {
	for _, d := range m.doubts {
		for i, b := range d.data {
			if got[d.off+i] == b && !later.covers(d.off+i) {
				m.known[d.off+i] = b
			}
		}
	}
	if m.doubts != nil {
		m.ghosts, m.doubts = m.doubts, nil
	}
}

// compare says what is wrong with bytes that were read, calling it by name unless it is a late write.
func (m *model) compare(got span, name string) error {
	want := m.known[got.off:][:len(got.data)]
	if bytes.Equal(got.data, want) {
		return nil
	}
	i := 0
	for got.data[i] == want[i] {
		i++
	}
	if slices.ContainsFunc(m.ghosts, func(g span) bool { return g.covers(got.off+i) && g.data[got.off+i-g.off] == got.data[i] }) {
		name = "a late write"
	}
	end := min(i+16, len(want))
	return fmt.Errorf("%s: %d bytes read at %d have %x and not %x, from %d", name, len(want), got.off, got.data[i:end], want[i:end], got.off+i)
}
