package paste

import (
	"slices"
	"strconv"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// The ways in which a reader records a fact, each with the line that is being read.

func (r *reader) note(signs ...facts.Sign) {
	for _, s := range signs {
		if r.Signs[s] == "" {
			r.Signs[s] = r.quote
		}
	}
}

// means is the action of a phrase that only shows some signs.
func means(signs ...facts.Sign) func(*reader, match) {
	return func(r *reader, _ match) { r.note(signs...) }
}

func (r *reader) set(name facts.Setting, value string) {
	r.Settings[name] = shown(r, value)
}

func shown[T comparable](r *reader, v T) facts.Value[T] { return facts.Value[T]{Is: v, Quote: r.quote} }

// addNew adds a value that the list does not have yet.
func addNew[T comparable](r *reader, list *[]facts.Value[T], v T) {
	for _, have := range *list {
		if have.Is == v {
			return
		}
	}
	facts.Add(list, shown(r, v))
}

func (r *reader) listing(list facts.List) *facts.Listing {
	if r.host.Listings[list] == nil {
		r.host.Listings[list] = &facts.Listing{Names: map[string]facts.Quote{}}
	}
	return r.host.Listings[list]
}

func (r *reader) list(list facts.List, name string) {
	if l := r.listing(list); name != "" && l.Names[name] == "" && len(l.Names) < 2*facts.MaxEach && len(name) < 100 {
		l.Names[strings.Clone(name)] = r.quote
	}
}

// limit takes a limit on locked memory, and reports whether value is one.
func (r *reader) limit(value string, unit int64, ofProcess bool) bool {
	n, err := strconv.ParseInt(value, 10, 53)
	n *= unit
	if value == "unlimited" || value == "infinity" || value == "-1" || len(value) > 15 && strings.Trim(value, "0123456789") == "" {
		n, err = facts.Unlimited, nil
	}
	if l := (facts.Limit{Bytes: n, OfProcess: ofProcess, Quote: r.quote}); err == nil &&
		!slices.ContainsFunc(r.Limits, func(have facts.Limit) bool { return have.Bytes == n && have.OfProcess == ofProcess }) {
		facts.Add(&r.Limits, l)
	}
	return err == nil
}

func (r *reader) asked(bytes int64) {
	if bytes > r.Largest.Is {
		r.Largest = shown(r, bytes)
	}
}

func (r *reader) useGID(use facts.GIDUse) {
	use.Quote = r.quote
	if !slices.ContainsFunc(r.GIDUses, func(have facts.GIDUse) bool { return have.Index == use.Index && have.Address == use.Address }) {
		facts.Add(&r.GIDUses, use)
	}
}
