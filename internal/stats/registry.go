// Package stats counts what a node has done, and where it has fallen back.
//
// Direct and native operations pass no code of their owner's. So each end counts
// its own operations in its Counters, and tells the other at each tick of its watchdog.
package stats

import (
	"cmp"
	"slices"
	"sync"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/sanitize"
	"github.com/yonder-rdma/yonder/internal/wire"
)

// maxFallbacks limits the kinds that are kept apart, since a peer can make up ids.
const maxFallbacks = 256

// A Key is what operations are counted by.
type Key struct {
	Served    bool // a peer's, on this node
	Transport string
	Rung      diag.Rung
	Class     string
}

// Traffic is the count of one way.
type Traffic struct {
	Key
	wire.Counts
}

// A Registry has the totals of one node. The zero Registry is empty.
type Registry struct {
	mu        sync.Mutex
	open      map[*Counters]struct{}
	traffic   map[Key]wire.Counts
	fallbacks fallbacks
}

// Fallback counts a refusal. A nil Registry counts nothing.
func (l *Registry) Fallback(r diag.Refusal) {
	if l != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.fallbacks.add(wire.Fallback{Refusal: r, Count: 1}, maxFallbacks)
	}
}

// Totals returns all that has been counted, in a fixed order.
func (l *Registry) Totals() (traffic []Traffic, fallbacks []wire.Fallback) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for s := range l.open {
		s.settle()
	}
	for way, counts := range l.traffic {
		traffic = append(traffic, Traffic{way, counts})
	}
	side := map[bool]int{true: 1}
	slices.SortFunc(traffic, func(a, b Traffic) int {
		return cmp.Or(side[a.Served]-side[b.Served], cmp.Compare(a.Transport, b.Transport), cmp.Compare(a.Rung, b.Rung), cmp.Compare(a.Class, b.Class))
	})
	return traffic, slices.Clone(l.fallbacks)
}

func (l *Registry) add(way Key, c wire.Counts) {
	if l.traffic == nil {
		l.traffic = map[Key]wire.Counts{}
	}
	l.traffic[way] = sum(l.traffic[way], c)
}

func sum(a, b wire.Counts) wire.Counts {
	return wire.Counts{Ops: a.Ops + b.Ops, Bytes: a.Bytes + b.Bytes, Errors: a.Errors + b.Errors}
}

// fallbacks are sorted by path and id, and each has its latest evidence.
type fallbacks []wire.Fallback

var others = diag.Refusal{Path: "other", Finding: diag.Finding{
	ID: "other", Evidence: "there are too many kinds to keep apart", Fix: "see the Path of each Remote",
}}

func (fs *fallbacks) add(f wire.Fallback, limit int) {
	find := func() (int, bool) {
		return slices.BinarySearchFunc(*fs, f, func(a, b wire.Fallback) int { return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.ID, b.ID)) })
	}
	f.Refusal = diag.Refusal{Path: sanitize.Text(f.Path), Finding: diag.Printable(f.Finding)}
	i, known := find()
	if !known && len(*fs) >= limit {
		f.Refusal = others
		i, known = find()
	}
	if !known {
		*fs = slices.Insert(*fs, i, wire.Fallback{})
	}
	f.Count += (*fs)[i].Count
	(*fs)[i] = f
}
