package yonder

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

// A model is what the contract lets one client's memory hold: a counter in its first word, and then bytes.
type model struct {
	actual      []byte // the owner's
	certain     []byte
	least, most uint64  // the counter
	doubts      []doubt // uncertain writes that may still be applied
}

type doubt struct {
	off  int
	data []byte
}

func newModel(actual []byte) *model { return &model{actual: actual, certain: bytes.Clone(actual)} }

// allows reports whether the bytes at off may be these.
func (m *model) allows(off int, data []byte) error {
	if bytes.Equal(data, m.certain[off:][:len(data)]) {
		return nil
	}
	for i, b := range data {
		at := off + i
		if b != m.certain[at] && !slices.ContainsFunc(m.doubts, func(d doubt) bool {
			return at >= d.off && at < d.off+len(d.data) && d.data[at-d.off] == b
		}) {
			return fmt.Errorf("byte %d is %#x, and should be %#x", at, b, m.certain[at])
		}
	}
	return nil
}

// apply takes in one round of actions, which were all begun after the last round had returned.
func (m *model) apply(actions []*action, count func(outcome string)) error {
	oldDoubts, oldSlack := len(m.doubts), m.most-m.least
	first, olds := m.least, []uint64(nil)
	for _, a := range actions {
		uncertain := errors.Is(a.err, ErrUncertain)
		switch {
		case a.kind == "read" && a.err == nil:
			if err := m.allows(a.off, a.buf); err != nil {
				return fmt.Errorf("in a read, %w", err)
			}
		case a.kind == "write" && a.err == nil:
			copy(m.certain[a.off:], a.data)
			for _, d := range m.doubts {
				if from, to := max(a.off, d.off), min(a.off+len(a.data), d.off+len(d.data)); from < to {
					copy(d.data[from-d.off:to-d.off], a.data[from-a.off:])
				}
			}
		case a.kind == "write" && uncertain:
			m.doubts = append(m.doubts, doubt{a.off, a.data})
		case a.kind == "add" && a.err == nil:
			m.least, m.most, olds = m.least+1, m.most+1, append(olds, a.old)
		case a.kind == "add" && uncertain:
			m.most++
		}
	}
	counter := binary.LittleEndian.Uint64(m.actual)
	slices.Sort(olds)
	if n := len(olds); counter < m.least || counter > m.most || n > 0 && (olds[0] < first || olds[n-1] >= counter || len(slices.Compact(olds)) < n) {
		return fmt.Errorf("the counter is %d and adds returned %v; it should have gone from %d to between %d and %d", counter, olds, first, m.least, m.most)
	}
	if err := m.allows(8, m.actual[8:]); err != nil {
		return fmt.Errorf("at the owner, %w", err)
	}
	if !slices.ContainsFunc(actions, func(a *action) bool { return a.err == nil }) {
		return nil
	}
	// A later operation has succeeded, so what was uncertain before must stay as it is now.
	for _, d := range m.doubts[:oldDoubts] {
		if now := m.actual[d.off:][:len(d.data)]; bytes.Equal(now, m.certain[d.off:][:len(d.data)]) {
			count("uncertain and not applied")
		} else {
			count("uncertain and applied")
			copy(m.certain[d.off:], now)
		}
	}
	m.doubts = m.doubts[oldDoubts:]
	m.least, m.most = counter, min(m.most, counter+(m.most-m.least-oldSlack))
	return nil
}
