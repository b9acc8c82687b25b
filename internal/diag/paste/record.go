package paste

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// records returns the action of a pattern whose presence shows the observations.
func records(observations ...facts.Observation) func(*reader, match) {
	return func(r *reader, _ match) { r.Note(observations...) }
}

// sets returns the action of a pattern whose first group is the value of a setting.
func sets(name facts.Setting) func(*reader, match) {
	return func(r *reader, m match) { r.Set(name, m.groups[1]) }
}

// quoted returns v with the text that is being read as its evidence.
func quoted[T comparable](r *reader, v T) facts.Value[T] { return facts.Quoted(r.Recorder, v) }

// limit returns the action of a pattern whose first group is a limit on locked memory, in units of so many bytes.
func limit(unit int64, ofProcess bool) func(*reader, match) {
	return func(r *reader, m match) { r.AddLimit(m.groups[1], unit, ofProcess) }
}

// addRequestSize records that a program asked for so many bytes at once.
func (r *reader) addRequestSize(bytes int64) {
	if bytes > r.Largest.Is {
		r.Largest = quoted(r, bytes)
	}
}

// gidBeginnings maps the ways in which messages begin a GID to an address of the same kind.
var gidBeginnings = map[string]netip.Addr{
	"fe80": netip.MustParseAddr("fe80::"),
	"80fe": netip.MustParseAddr("fe80::"), // NCCL prints the subnet's bytes backwards.
	"::,":  netip.IPv6Unspecified(),
}

// addGIDUse records the GID that a queue pair chose, from its index and its beginning. Either may be "".
func (r *reader) addGIDUse(index, beginning string) {
	use := facts.GIDUse{Index: -1, Address: gidBeginnings[strings.TrimSuffix(beginning, ":")], Quote: r.Quote}
	if index != "" {
		use.Index = facts.Int(index)
	}
	if !slices.ContainsFunc(r.GIDUses, func(have facts.GIDUse) bool { return have.Index == use.Index && have.Address == use.Address }) {
		facts.Add(&r.GIDUses, use)
	}
}
