// Package hints explains why libfabric's fi_getinfo refuses a program's hints.
// It parses the hints, and then asks the real library about subsets of them. It has no model of any provider.
package hints

import (
	"fmt"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

// A hint is the smallest thing that a program can ask for: one bit, one value or one name.
type hint struct {
	*field
	value uint64
	name  string
}

// Hints is a set of hints.
type Hints []hint

var sharedReceive = hint{field: rxContexts, value: sharedContext}

// String formats the hint so that Parse can read it back.
func (h hint) String() string {
	text := h.constants.format(h.value)
	switch {
	case h.field == layer || h.field == xrc:
		return h.name
	case h.byName():
		return fmt.Sprintf("%s=%q", h.short, h.name)
	case h.field == api:
		return fmt.Sprintf("FI_VERSION(%d,%d)", h.value>>16, h.value&0xffff)
	case h.constants != contextCounts && slices.Equal(fieldsWith(text), []*field{h.field}):
		return text
	default:
		return h.path + "=" + text
	}
}

func (h hint) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// isLegacy reports whether the hint gives mr_mode its meaning from before libfabric 1.5: one choice, and not a set of bits.
func (h hint) isLegacy() bool {
	return h.field == mrMode && h.value&(mrBasic|mrScalable) != 0 || h.field == api && h.value < 1<<16|5
}

func (s Hints) String() string { return s.join(", ") }

func (s Hints) join(separator string) string {
	var words []string
	for _, h := range s {
		words = append(words, h.String())
	}
	return strings.Join(words, separator)
}

func (s Hints) with(more ...hint) Hints { return append(slices.Clip(s), more...) }

func (s Hints) only(keep func(hint) bool) Hints {
	return slices.DeleteFunc(append(Hints{}, s...), func(h hint) bool { return !keep(h) })
}

func (s Hints) without(some ...hint) Hints {
	return s.only(func(h hint) bool { return !slices.Contains(some, h) })
}

// get returns the first hint for a field, or the zero one.
func (s Hints) get(f *field) hint {
	if i := slices.IndexFunc(s, func(h hint) bool { return h.field == f }); i >= 0 {
		return s[i]
	}
	return hint{}
}

// providerName returns the provider and its layer in the form of prov_name, such as "verbs;ofi_rxm".
func (s Hints) providerName() string {
	name, over := s.get(provider).name, s.get(layer).name
	if over == "" || slices.Contains(strings.Split(name, ";"), over) {
		return name
	}
	return strings.TrimPrefix(name+";"+over, ";")
}

// layered reports whether the hints ask for something that verbs offers only through a layer such as ofi_rxm.
func (s Hints) layered() bool {
	return strings.Contains(s.providerName(), "ofi_") || s.get(endpoint).value == ofi.RDM
}

// request returns the arguments for fi_getinfo.
func (s Hints) request(version uint32) ofi.Hints {
	request := ofi.Hints{API: version, Provider: s.providerName(), Fabric: s.get(fabric).name, Domain: s.get(domain).name}
	for _, h := range s {
		if !h.byName() {
			h.add(&request, h.value)
		}
	}
	return request
}

// split returns a hint for each named bit of a field, and one for the rest.
func split(whole hint) (s Hints) {
	// A nonzero mode of a domain or a context replaces the top-level mode, so its bits cannot be tested one by one.
	if whole.hasBits() && (whole.constants != modes || whole.field == mode) {
		for _, bit := range whole.constants.all() {
			if bit&(bit-1) == 0 && whole.value&bit != 0 {
				s = append(s, hint{field: whole.field, value: bit})
				whole.value &^= bit
			}
		}
	}
	if whole.value != 0 || whole.name != "" {
		s = append(s, whole)
	}
	return s
}

// allModes returns every mode bit of a field, apart from the legacy ones.
func allModes(f *field) (s Hints) {
	for _, bit := range f.constants.all() {
		if h := (hint{field: f, value: bit}); bit != 0 && !h.isLegacy() {
			s = append(s, h)
		}
	}
	return s
}
