// Package hints explains why libfabric's fi_getinfo refuses a program's hints.
// It knows the names of the hints, and leaves every verdict to the library.
package hints

import (
	"fmt"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

// A hint is the least that a program can ask for: one bit, one value or one name.
type hint struct {
	*field
	value uint64
	name  string
}

// Hints are a set of hints.
type Hints []hint

var sharedReceive = hint{field: rxContexts, value: sharedContext}

// String spells the hint so that Parse reads it back.
func (h hint) String() string {
	switch text := h.takes.spell(h.value); {
	case h.field == layer || h.field == xrc:
		return h.name
	case h.byName():
		return fmt.Sprintf("%s=%q", h.short, h.name)
	case h.field == api:
		return fmt.Sprintf("FI_VERSION(%d,%d)", h.value>>16, h.value&0xffff)
	case h.takes != contextCounts && slices.Equal(homes(text), []*field{h.field}):
		return text
	default:
		return h.path + "=" + text
	}
}

func (h hint) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// old reports whether the hint makes mr_mode what it was before 1.5: one choice, and not a set of offers.
func (h hint) old() bool {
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

// providerName is the provider with its layer, as prov_name has them.
func (s Hints) providerName() string {
	name, over := s.get(provider).name, s.get(layer).name
	if over == "" || slices.Contains(strings.Split(name, ";"), over) {
		return name
	}
	return strings.TrimPrefix(name+";"+over, ";")
}

// layered reports whether the hints ask for what verbs has only beneath another provider.
func (s Hints) layered() bool {
	return strings.Contains(s.providerName(), "ofi_") || s.get(endpoint).value == ofi.RDM
}

// request returns what to give to fi_getinfo.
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
	// The modes of a context replace the program's unless they are 0, so their bits do not stand alone.
	if whole.hasBits() && (whole.takes != modes || whole.field == mode) {
		for _, bit := range whole.takes.all() {
			if bit&(bit-1) == 0 && whole.value&bit != 0 {
				s, whole.value = append(s, hint{field: whole.field, value: bit}), whole.value&^bit
			}
		}
	}
	if whole.value != 0 || whole.name != "" {
		s = append(s, whole)
	}
	return s
}

// offers returns every mode that a program could offer in a field.
func offers(f *field) (s Hints) {
	for _, bit := range f.takes.all() {
		if h := (hint{field: f, value: bit}); bit != 0 && !h.old() {
			s = append(s, h)
		}
	}
	return s
}
