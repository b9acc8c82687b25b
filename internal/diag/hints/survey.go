package hints

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"

	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

// A Place is one provider's domain.
type Place struct {
	Provider string `json:"provider"`
	Domain   string `json:"domain"`
	// Fabric tells efa from efa-direct. It is left out if it is a subnet, or repeats the provider's name.
	Fabric string `json:"fabric,omitempty"`
}

func placeOf(i ofi.Info) Place {
	if _, err := netip.ParsePrefix(i.Fabric); err == nil || i.Fabric == i.Provider {
		i.Fabric = ""
	}
	return Place{i.Provider, i.Domain, i.Fabric}
}

// isXRC goes by the name that verbs gives to such a domain.
func (p Place) isXRC() bool { return strings.HasSuffix(p.Domain, "-xrc") }

// A Verdict is what libfabric makes of the hints in one place.
type Verdict struct {
	Place
	Matches bool `json:"matches"`
	// Endpoints are the types that match.
	Endpoints Hints `json:"endpoints"`
	// Each conflict is enough to rule the place out, and has no hint to spare. The first is the smallest.
	Conflicts []Hints `json:"conflicts"`
	// The place matches without the hints to drop, and with those to add.
	Drop Hints `json:"drop"`
	Add  Hints `json:"add"`
}

// Reason says what rules the place out.
func (v Verdict) Reason() string {
	var parts []string
	for _, set := range v.Conflicts {
		if len(set) == 1 && set[0].byName() {
			return "ruled out by " + set.String() // Nobody asked what else it lacks.
		}
		parts = append(parts, set.join(" with "))
	}
	if parts != nil {
		parts = []string{"ruled out by " + strings.Join(parts, ", and by ")}
	}
	if len(v.Add) > 0 {
		parts = append(parts, "needs "+v.additions())
	}
	return strings.Join(parts, "; ")
}

// additions says what to add, and where.
func (v Verdict) additions() string {
	var parts []string
	for _, f := range fields {
		switch some := v.Add.only(func(h hint) bool { return h.field == f }); {
		case len(some) > 0 && f.hasBits():
			parts = append(parts, some.join("|")+" in "+strings.TrimPrefix(f.path, "domain_attr->"))
		case len(some) > 0:
			parts = append(parts, some.String())
		}
	}
	return strings.Join(parts, " and ")
}

// A survey puts questions to the library. One answer serves every place.
type survey struct {
	library ofi.Library
	version uint32
	answers map[ofi.Hints][]offer
	err     error // the first that is not a refusal
}

type offer struct {
	Place
	endpoint int32
}

func newSurvey(library ofi.Library) *survey {
	// A program usually asks for the version that it was built with.
	var major, minor uint32
	_, _ = fmt.Sscanf(library.Version(), "%d.%d", &major, &minor)
	return &survey{library: library, version: major<<16 | minor, answers: map[ofi.Hints][]offer{}}
}

func (s *survey) find(request ofi.Hints) []offer {
	found, asked := s.answers[request]
	if asked {
		return found
	}
	infos, err := s.library.Find(request)
	if !errors.Is(err, ofi.ErrNoData) && !errors.Is(err, ofi.Errno(syscall.ENOSYS)) { // the refusal of a version
		s.err = cmp.Or(s.err, err)
	}
	for _, i := range infos {
		if o := (offer{placeOf(i), i.Type}); !slices.Contains(found, o) {
			found = append(found, o)
		}
	}
	s.answers[request] = found
	return found
}

func (s *survey) ask(hints Hints) []offer {
	return slices.DeleteFunc(slices.Clone(s.find(hints.request(s.version))), func(o offer) bool { return hints.get(xrc).name != "" && !o.isXRC() })
}

// endpoints returns the types that a place offers for the hints.
func (s *survey) endpoints(p Place, hints Hints) Hints {
	types := Hints{}
	for _, o := range s.ask(hints) {
		if o.Place == p {
			types = append(types, hint{field: endpoint, value: uint64(o.endpoint)})
		}
	}
	return types
}

// The modes are offers, not demands: it is their absence that rules a provider out.
var everyMode, everyMRMode = offers(mode), offers(mrMode)

// obliging returns the hints of a program that also offers every mode that it can.
func obliging(hints Hints) Hints {
	if slices.ContainsFunc(hints, hint.old) {
		return hints.with(everyMode...)
	}
	return slices.Concat(hints, everyMode, everyMRMode)
}

// verdicts judges every place, beginning with those that match in the library's order.
func (s *survey) verdicts(hints Hints) []Verdict {
	all := []Verdict{}
	visit := func(offers []offer, given Hints) {
		for _, o := range offers {
			if !slices.ContainsFunc(all, func(v Verdict) bool { return v.Place == o.Place }) {
				all = append(all, s.judge(o.Place, hints, given))
			}
		}
	}
	visit(s.ask(hints), nil)
	// Some places show only to those who ask for a shared context, or for them by name.
	named := hints.only(func(h hint) bool { return h.field == provider || h.field == layer })
	for _, given := range []Hints{nil, {sharedReceive}, named} {
		visit(s.ask(obliging(given)), given)
	}
	return all
}

// judge gives the verdict on a place that shows with the given hints.
func (s *survey) judge(p Place, hints, given Hints) Verdict {
	v := Verdict{Place: p, Endpoints: s.endpoints(p, hints), Conflicts: []Hints{}, Drop: Hints{}, Add: Hints{}}
	v.Matches = len(v.Endpoints) > 0
	if v.Matches {
		return v
	}
	shows := func(some Hints) bool { return len(s.endpoints(p, given.with(some...))) > 0 }
	couldShow := test(func(some Hints) bool { return shows(obliging(some)) })
	// The deprecated hints are the first to go, and so come last.
	old := hints.only(hint.old)
	kept := couldShow.largest(hints.without(old...).with(old...))
	v.Drop, v.Conflicts = hints.without(kept...), couldShow.conflicts(kept, hints)

	// An mr_mode of 0 may pass where a few bits do not, so it is left alone if that will do.
	// The deprecated FI_LOCAL_MR is the last resort.
	deprecated := hint{field: mode, value: localMR}
	enough := test(func(more Hints) bool { return shows(kept.with(more...)) })
	for _, more := range []Hints{nil, everyMode.without(deprecated), obliging(kept).without(deprecated), obliging(kept)} {
		if more = more.without(kept...); enough(more) {
			v.Add = given.without(hints...).with(enough.fewest(more)...)
			break
		}
	}
	return v
}
