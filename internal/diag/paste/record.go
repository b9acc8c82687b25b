package paste

import (
	"slices"
	"strconv"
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

// readLimit records a limit on locked memory, given in units of so many bytes. It reports whether value is such a limit.
func (r *reader) readLimit(value string, unit int64, ofProcess bool) bool {
	huge := len(value) > 15 && strings.Trim(value, "0123456789") == ""
	if value == "unlimited" || value == "infinity" || value == "-1" || huge {
		r.AddLimit(facts.Unlimited, ofProcess)
		return true
	}
	n, err := strconv.ParseInt(value, 10, 53)
	if err == nil {
		r.AddLimit(n*unit, ofProcess)
	}
	return err == nil
}

// addRequestSize records that a program asked for so many bytes at once.
func (r *reader) addRequestSize(bytes int64) {
	if bytes > r.Largest.Is {
		r.Largest = quoted(r, bytes)
	}
}

func (r *reader) addGIDUse(use facts.GIDUse) {
	use.Quote = r.Quote
	if !slices.ContainsFunc(r.GIDUses, func(have facts.GIDUse) bool { return have.Index == use.Index && have.Address == use.Address }) {
		facts.Add(&r.GIDUses, use)
	}
}

// parseSize returns the bytes in a size such as "1,5g". A number with no suffix counts units.
func parseSize(text string, unit int64) int64 {
	if i := strings.IndexAny(text, "kmgt"); i >= 0 {
		unit = 1 << (10 * (1 + strings.IndexByte("kmgt", text[i])))
	}
	return int64(min(facts.Number(strings.Replace(text, ",", ".", 1))*float64(unit), 1<<62))
}
