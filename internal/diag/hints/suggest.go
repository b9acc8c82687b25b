package hints

import (
	"fmt"
	"slices"
	"strings"
)

// unknownName returns the error for a word that is not a constant of the field.
// If of is nil, the word stood alone and belongs to no field, or to several.
func unknownName(word string, of *field) error {
	name := toConstantName(word)
	switch found := fieldsWith(name); {
	case of == nil && len(found) > 1:
		return fmt.Errorf("%q could be FI_%s or FI_%s", word, found[0].constants.prefix+name, found[1].constants.prefix+name)
	case of != nil && found != nil && strings.HasPrefix(name, "FI_"):
		// C compiles this mistake, and libfabric reads the bit as another.
		return fmt.Errorf("%s belongs in %s, not in %s", name, found[0].path, of.path)
	case of != nil && of.constants == nil:
		return fmt.Errorf("%s takes a number of up to 64 bits, not %.40q", of.path, word)
	}
	var known []string
	for _, f := range fields {
		for constant := range f.constants.all() {
			switch {
			case of != nil && f != of:
			case strings.HasPrefix(name, "FI_"):
				known = append(known, "FI_"+constant)
			default:
				known = append(known, strings.ToLower(constant), strings.ToLower(strings.TrimPrefix(constant, f.constants.prefix)))
			}
		}
	}
	if of != nil {
		return fmt.Errorf("%.40q is no value of %s; the nearest is %s", word, of.path, nearest(word, known))
	}
	known = append(known, "rxm", "rxd", "xrc", "stx", "srx")
	return fmt.Errorf("%.40q is no hint; the nearest is %s (a provider is given as provider=NAME)", word, nearest(word, known))
}

func unknownField(path string) error {
	var known []string
	for _, f := range fields {
		known = slices.Concat(known, f.spellings())
	}
	return fmt.Errorf("%.40q is not a field that can be set; the nearest is %s", path, nearest(path, known))
}

// nearest returns the candidate with the smallest edit distance from word, ignoring case.
func nearest(word string, candidates []string) (best string) {
	word = word[:min(len(word), maxWord)]
	least := 0
	for _, c := range candidates {
		if d := distance(strings.ToLower(word), strings.ToLower(c)); best == "" || d < least {
			best, least = c, d
		}
	}
	return best
}

// distance counts insertions, deletions, replacements and swaps of neighbours.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			case i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1]:
				d[i][j] = 1 + min(d[i-2][j-2], d[i-1][j], d[i][j-1])
			default:
				d[i][j] = 1 + min(d[i-1][j-1], d[i-1][j], d[i][j-1])
			}
		}
	}
	return d[len(a)][len(b)]
}
