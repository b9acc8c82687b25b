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

// A DomainID identifies one domain of one provider.
type DomainID struct {
	Provider string `json:"provider"`
	Domain   string `json:"domain"`
	// Fabric tells efa from efa-direct. It is left out if it is a subnet, or repeats the provider's name.
	Fabric string `json:"fabric,omitempty"`
}

func domainOf(i ofi.Info) DomainID {
	if _, err := netip.ParsePrefix(i.Fabric); err == nil || i.Fabric == i.Provider {
		i.Fabric = ""
	}
	return DomainID{i.Provider, i.Domain, i.Fabric}
}

// isXRC recognises an XRC domain by the name that the verbs provider gives it.
func (d DomainID) isXRC() bool { return strings.HasSuffix(d.Domain, "-xrc") }

// A Verdict says whether one domain matches the hints, and if it does not, why.
type Verdict struct {
	DomainID
	Matches bool `json:"matches"`
	// Endpoints holds the endpoint types that match.
	Endpoints Hints `json:"endpoints"`
	// Each conflict is a minimal set of hints that rules the domain out. The smallest comes first.
	Conflicts []Hints `json:"conflicts"`
	// The domain would match if the hints in Drop were removed and those in Add were added.
	Drop Hints `json:"drop"`
	Add  Hints `json:"add"`
}

// Reason says what rules the domain out.
func (v Verdict) Reason() string {
	var parts []string
	for _, set := range v.Conflicts {
		if len(set) == 1 && set[0].byName() {
			return "ruled out by " + set.String() // The user asked for another domain, so its other conflicts do not matter.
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

// additions lists the hints to add, each with its field.
func (v Verdict) additions() string {
	var parts []string
	for _, f := range fields {
		some := v.Add.only(func(h hint) bool { return h.field == f })
		switch {
		case len(some) > 0 && f.hasBits():
			parts = append(parts, some.join("|")+" in "+strings.TrimPrefix(f.path, "domain_attr->"))
		case len(some) > 0:
			parts = append(parts, some.String())
		}
	}
	return strings.Join(parts, " and ")
}

// A prober calls fi_getinfo with variations of the hints. It caches the answers, because each covers every domain.
type prober struct {
	library ofi.Library
	version uint32
	answers map[ofi.Hints][]offer
	err     error // the first error other than "no match"
}

// An offer is one entry in the answer of fi_getinfo.
type offer struct {
	DomainID
	endpoint int32
}

func newProber(library ofi.Library) *prober {
	// A program usually asks for the version that it was built with.
	var major, minor uint32
	_, _ = fmt.Sscanf(library.Version(), "%d.%d", &major, &minor)
	return &prober{library: library, version: major<<16 | minor, answers: map[ofi.Hints][]offer{}}
}

func (p *prober) find(request ofi.Hints) []offer {
	found, asked := p.answers[request]
	if asked {
		return found
	}
	infos, err := p.library.Find(request)
	if !errors.Is(err, ofi.ErrNoData) && !errors.Is(err, ofi.Errno(syscall.ENOSYS)) { // ENOSYS refuses an API version.
		p.err = cmp.Or(p.err, err)
	}
	for _, i := range infos {
		if o := (offer{domainOf(i), i.Type}); !slices.Contains(found, o) {
			found = append(found, o)
		}
	}
	p.answers[request] = found
	return found
}

func (p *prober) ask(hints Hints) []offer {
	return slices.DeleteFunc(slices.Clone(p.find(hints.request(p.version))), func(o offer) bool { return hints.get(xrc).name != "" && !o.isXRC() })
}

// endpoints returns the types that a domain offers for the hints.
func (p *prober) endpoints(id DomainID, hints Hints) Hints {
	types := Hints{}
	for _, o := range p.ask(hints) {
		if o.DomainID == id {
			types = append(types, hint{field: endpoint, value: uint64(o.endpoint)})
		}
	}
	return types
}

// A mode bit is a duty that the program accepts. Unlike any other hint, it rules a provider out by being absent.
var (
	everyMode   = allModes(mode)
	everyMRMode = allModes(mrMode)
)

// withAllModes adds every mode bit that can be combined with the hints.
func withAllModes(hints Hints) Hints {
	if slices.ContainsFunc(hints, hint.isLegacy) {
		return hints.with(everyMode...)
	}
	return slices.Concat(hints, everyMode, everyMRMode)
}

// verdicts judges every domain, beginning with those that match, in the library's order.
func (p *prober) verdicts(hints Hints) []Verdict {
	all := []Verdict{}
	visit := func(offers []offer, given Hints) {
		for _, o := range offers {
			if !slices.ContainsFunc(all, func(v Verdict) bool { return v.DomainID == o.DomainID }) {
				all = append(all, p.judge(o.DomainID, hints, given))
			}
		}
	}
	visit(p.ask(hints), nil)
	// Some domains appear only if the hints ask for a shared context, or name their provider.
	named := hints.only(func(h hint) bool { return h.field == provider || h.field == layer })
	for _, given := range []Hints{nil, {sharedReceive}, named} {
		visit(p.ask(withAllModes(given)), given)
	}
	return all
}

// judge returns the verdict on a domain. given holds the hints without which the domain does not appear at all.
func (p *prober) judge(id DomainID, hints, given Hints) Verdict {
	v := Verdict{DomainID: id, Endpoints: p.endpoints(id, hints), Conflicts: []Hints{}, Drop: Hints{}, Add: Hints{}}
	v.Matches = len(v.Endpoints) > 0
	if v.Matches {
		return v
	}
	shows := func(some Hints) bool { return len(p.endpoints(id, given.with(some...))) > 0 }
	couldShow := predicate(func(some Hints) bool { return shows(withAllModes(some)) })
	// The legacy hints go last, so that they are the first to be dropped.
	old := hints.only(hint.isLegacy)
	kept := couldShow.largest(hints.without(old...).with(old...))
	v.Drop = hints.without(kept...)
	v.Conflicts = couldShow.conflicts(kept, hints)

	// An mr_mode of 0 may match where a few bits do not, so mr_mode is changed only if it must be.
	// The deprecated FI_LOCAL_MR is the last resort.
	deprecated := hint{field: mode, value: localMR}
	enough := predicate(func(more Hints) bool { return shows(kept.with(more...)) })
	for _, more := range []Hints{nil, everyMode.without(deprecated), withAllModes(kept).without(deprecated), withAllModes(kept)} {
		more = more.without(kept...)
		if enough(more) {
			v.Add = given.without(hints...).with(enough.fewest(more)...)
			break
		}
	}
	return v
}
