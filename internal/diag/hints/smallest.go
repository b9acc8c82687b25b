package hints

import (
	"iter"
	"slices"
)

// A test reports whether a domain is among the answers to some hints.
type test func(Hints) bool

// largest returns hints that pass, and to which none of the others can be added. It prefers the earlier.
func (passes test) largest(all Hints) (kept Hints) {
	if passes(all) {
		return all
	}
	// Some hints pass only beside another, as tx_attr->caps beside caps, so those left out get another turn.
	for grown := true; grown; {
		grown = false
		for _, h := range all.without(kept...) {
			if passes(kept.with(h)) {
				kept, grown = kept.with(h), true
			}
		}
	}
	return kept
}

// fewest takes hints away for as long as the rest pass.
func (passes test) fewest(some Hints) Hints {
	for _, h := range some {
		if rest := some.without(h); passes(rest) {
			some = rest
		}
	}
	return some
}

// Every set of up to maxExact hints is tried, up to maxTries of them for each hint at fault.
const (
	maxExact = 3
	maxTries = 500
)

// conflict returns the smallest set that fails because of h, which fails beside kept.
// Beyond the limits it returns one from which no hint can be spared.
func (passes test) conflict(h hint, kept, all Hints) Hints {
	fails := test(func(others Hints) bool { return !passes(others.with(h)) && passes(others) })
	if fails(nil) {
		return Hints{h}
	}
	best, tries := fails.fewest(kept), 0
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

// conflicts returns a set for each hint that is not kept, the smallest first.
func (passes test) conflicts(kept, all Hints) []Hints {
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
