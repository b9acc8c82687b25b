package doctor

import (
	"regexp"
	"slices"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// A weight says how far a rule's evidence goes. Findings are ranked by it, and then by the order of the rules.
type weight int

const (
	nothing weight = iota
	noted          // worth knowing, and no fault
	suspect        // it is there, and may do harm
	present        // it is wrong, but nothing ties it to the failure
	likely         // it would explain the failure, but is not shown
	proven         // it is shown, and explains the failure
)

// A verdict is what a rule makes of a host.
type verdict struct {
	weight   weight
	evidence []facts.Quote
	names    []string // pairs of a word in the fix and what to put there
}

// given is the verdict if every one of the quotes is there.
func given(w weight, quotes ...facts.Quote) verdict {
	if slices.Contains(quotes, "") {
		return verdict{}
	}
	return verdict{weight: w, evidence: quotes}
}

// explaining makes a verdict proven if a symptom goes with it.
func (v verdict) explaining(symptom facts.Quote) verdict {
	if v.weight != nothing && symptom != "" {
		v.weight, v.evidence = proven, append(slices.Clip(v.evidence), symptom)
	}
	return v
}

// A name goes into a command only if a shell would take it as one plain word.
var plainWord = regexp.MustCompile(`^[\w/][\w.:/+-]*$`)

// with has a name take the place of a word in the fix.
func (v verdict) with(word, name string) verdict {
	if plainWord.MatchString(name) && len(name) < 200 {
		v.names = append(slices.Clip(v.names), word, name)
	}
	return v
}

// strongest returns the first of the weightiest, unless a later one has more of the names for its fix.
func strongest(verdicts ...verdict) (best verdict) {
	for _, v := range verdicts {
		if v.weight > best.weight || v.weight == best.weight && v.weight != nothing && len(v.names) > len(best.names) {
			best = v
		}
	}
	return best
}

// when returns q if the condition holds, and otherwise no quote, which voids a given.
func when(condition bool, q facts.Quote) facts.Quote {
	if condition {
		return q
	}
	return ""
}
