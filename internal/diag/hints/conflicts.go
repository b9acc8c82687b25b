package hints

import (
	"iter"
	"slices"
)

// A predicate reports whether a set of hints passes, which usually means that one domain matches it.
type predicate func(Hints) bool

// largest returns a subset that passes, and to which no other hint can be added. It prefers earlier hints.
func (passes predicate) largest(all Hints) (kept Hints) {
	if passes(all) {
		return all
	}
	// Some hints pass only together with another, as tx_attr->caps does with caps, so rejected hints are tried again.
	for grown := true; grown; {
		grown = false
		for _, h := range all.without(kept...) {
			if passes(kept.with(h)) {
				kept = kept.with(h)
				grown = true
			}
		}
	}
	return kept
}

// fewest removes every hint without which the rest still pass.
func (passes predicate) fewest(some Hints) Hints {
	for _, h := range some {
		if rest := some.without(h); passes(rest) {
			some = rest
		}
	}
	return some
}

// The search for a smallest conflict tries sets of up to maxExact hints, and at most maxTries sets for each hint at fault.
const (
	maxExact = 3
	maxTries = 500
)

// conflict returns the smallest set that fails because of h, given that h fails together with kept.
// If the search reaches its limits, the set is still minimal: no hint can be removed from it.
func (passes predicate) conflict(h hint, kept, all Hints) Hints {
	fails := predicate(func(others Hints) bool { return !passes(others.with(h)) && passes(others) })
	if fails(nil) {
		return Hints{h}
	}
	best := fails.fewest(kept)
	tries := 0
	for size := 1; size < min(len(best), maxExact); size++ {
		for others := range subsets(all.without(h), size) {
			if fails(others) {
				return others.with(h)
			}
			tries++
			if tries == maxTries {
				return best.with(h)
			}
		}
	}
	return best.with(h)
}

// conflicts returns a conflict for each hint that is not kept, the smallest first.
func (passes predicate) conflicts(kept, all Hints) []Hints {
	sets := []Hints{}
	for _, h := range all.without(kept...) {
		set := passes.conflict(h, kept, all)
		slices.SortFunc(set, func(a, b hint) int { return slices.Index(all, a) - slices.Index(all, b) })
		if !slices.ContainsFunc(sets, func(s Hints) bool { return slices.Equal(s, set) }) {
			sets = append(sets, set)
		}
	}
	slices.SortStableFunc(sets, func(a, b Hints) int { return len(a) - len(b) })
	return sets
}

func subsets(of Hints, size int) iter.Seq[Hints] {
	return func(yield func(Hints) bool) {
		if size == 0 {
			yield(nil)
			return
		}
		for i, h := range of {
			for rest := range subsets(of[i+1:], size-1) {
				if !yield(rest.with(h)) {
					return
				}
			}
		}
	}
}
