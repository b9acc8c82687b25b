package hints

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/sanitize"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

// A Report says which domains match some hints, and why the others do not.
type Report struct {
	Version  string    `json:"libfabric"` // "" if libfabric cannot be loaded
	Hints    Hints     `json:"hints"`
	Matches  bool      `json:"matches"`
	Verdicts []Verdict `json:"domains"`
	// Idle are the providers that offer no domain, whatever the hints.
	Idle []string `json:"idle"`
	// Findings begin with the likeliest cause.
	Findings []diag.Finding `json:"findings"`
}

// Explain loads libfabric, and asks it about the hints.
func Explain(hints Hints) (Report, error) {
	library, err := ofi.Load()
	if err != nil {
		return Report{Hints: hints, Verdicts: []Verdict{}, Idle: []string{}, Findings: []diag.Finding{{
			ID: diag.FabricLibraryMissing, Evidence: sanitize.Text(err.Error()),
			Fix: "install libfabric 1.17 or later (libfabric1 on Debian) or put its directory in $LD_LIBRARY_PATH, and use a yonder that was built without the tag static",
		}}}, nil
	}
	return explain(library, host.This, hints)
}

// An explainer looks for the causes behind a report.
type explainer struct {
	Report
	*prober
	machine   host.Machine
	providers []string // the providers that libfabric has initialised
}

func explain(library ofi.Library, machine host.Machine, hints Hints) (Report, error) {
	e := explainer{prober: newProber(library), machine: machine}
	e.Report = Report{Version: library.Version(), Hints: hints, Verdicts: e.verdicts(hints), Idle: []string{}, Findings: []diag.Finding{}}
	e.Matches = len(e.Verdicts) > 0 && e.Verdicts[0].Matches
	for _, o := range e.find(ofi.Hints{Providers: true}) {
		e.providers = append(e.providers, o.Provider)
		if !isLayer(o.Provider) && !e.hasDomain(o.Provider) {
			e.Idle = append(e.Idle, o.Provider)
		}
	}
	for _, f := range e.findings() {
		e.Findings = append(e.Findings, diag.Printable(f))
	}
	return e.Report, e.err
}

// findings returns the reasons why the hints do not match, with the likeliest first.
func (e explainer) findings() (causes []diag.Finding) {
	ports := e.portFindings()
	if e.Matches {
		return ports // These still matter, because what matched may be only TCP.
	}
	// A port with no address is the cause only if no other port could have served.
	if ports != nil && !slices.ContainsFunc(e.connected(), e.wants) {
		causes, ports = ports, nil
	} else {
		causes = e.providerFindings()
	}
	if causes == nil {
		causes = e.xrcFindings()
	}
	// If the provider or domain that the hints name is missing, changing the other hints cannot help.
	if causes == nil || !slices.ContainsFunc(e.Hints, hint.byName) {
		causes = append(causes, e.hintFindings()...)
	}
	return slices.Concat(causes, e.filterFindings(), ports)
}

// isLayer reports whether a provider works only on top of another.
func isLayer(name string) bool {
	return strings.HasPrefix(name, "ofi_") || strings.HasPrefix(name, "off_")
}

func (e explainer) hasDomain(name string) bool {
	return slices.ContainsFunc(e.Verdicts, func(v Verdict) bool { return slices.Contains(strings.Split(v.Provider, ";"), name) })
}

// named returns the providers that the hints ask for.
func (e explainer) named() []string {
	return slices.DeleteFunc(strings.Split(e.Hints.providerName(), ";"), func(name string) bool { return name == "" || name[0] == '^' })
}

// hidden reports whether a provider offers nothing because $FI_PROVIDER excludes it.
func (e explainer) hidden(name string) bool {
	list, negated := strings.CutPrefix(strings.ToLower(os.Getenv("FI_PROVIDER")), "^")
	listed := slices.Contains(strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ';' }), name)
	return list != "" && listed == negated && (negated || !isLayer(name)) && !e.hasDomain(name)
}

func hiddenFinding(names ...string) []diag.Finding {
	return []diag.Finding{{
		ID: "fi-provider-hidden", Evidence: fmt.Sprintf("$FI_PROVIDER is %q, which hides %s", os.Getenv("FI_PROVIDER"), strings.Join(names, ", ")),
		Fix: "unset FI_PROVIDER, or let it allow the provider that the program needs",
	}}
}

// providerFindings explains a provider that was asked for and offers nothing.
func (e explainer) providerFindings() []diag.Finding {
	for _, name := range e.named() {
		started := slices.Contains(e.providers, name)
		noDevice := e.machine.WhyNoRDMA()
		switch {
		case e.hasDomain(name):
		case started && e.hidden(name):
			return hiddenFinding(name)
		case noDevice != nil && (name == "verbs" || name == "efa"):
			return []diag.Finding{diag.Of(noDevice)}
		case !started:
			return []diag.Finding{{
				ID:       "fi-provider-missing",
				Evidence: fmt.Sprintf("libfabric %s has no provider %q: it is not built in, or found no device to start on; the nearest is %s", e.Version, name, nearest(name, e.providers)),
				Fix:      "check the name, or use a libfabric that was built with it; if it is a separate plug-in, add its directory to $FI_PROVIDER_PATH",
			}}
		case !isLayer(name):
			return []diag.Finding{{
				ID: "fi-provider-idle", Evidence: fmt.Sprintf("libfabric %s has %s, but it offers no domain even for empty hints", e.Version, name),
				Fix: "check that its device exists and that this user may open it; FI_LOG_LEVEL=info shows the provider's reason",
			}}
		}
	}
	return nil
}

// filterFindings names the providers that $FI_PROVIDER hides, if the hints would allow one of them.
func (e explainer) filterFindings() []diag.Finding {
	hidden := slices.DeleteFunc(slices.Clone(e.providers), func(name string) bool { return !e.hidden(name) })
	if len(hidden) == 0 || len(e.named()) > 0 && len(e.Verdicts) > 0 || slices.ContainsFunc(e.named(), e.hidden) {
		return nil
	}
	return hiddenFinding(hidden...)
}

// xrcFindings explains why XRC is unavailable, if the hints ask for it and are not themselves the reason.
func (e explainer) xrcFindings() []diag.Finding {
	byProtocol := e.Hints.get(protocol).value == protocolXRC
	if !byProtocol && e.Hints.get(xrc).name == "" && !(DomainID{Domain: e.Hints.get(domain).name}).isXRC() {
		return nil
	}
	const variables = "FI_OFI_RXM_USE_SRX=1 and FI_VERBS_PREFER_XRC=1"
	over := func(provider string) bool {
		return slices.ContainsFunc(e.Verdicts, func(v Verdict) bool { return v.isXRC() && strings.HasSuffix(v.Provider, provider) })
	}
	f := diag.Finding{ID: "fi-xrc-unavailable"}
	switch {
	case !over("verbs"):
		f.Evidence = "verbs offers no domain for XRC, even with a shared receive context"
		f.Fix = "use an adapter that has XRC; with ofi_rxm, also set " + variables
	case e.Hints.layered() && !over("ofi_rxm"):
		f.Evidence = "verbs offers XRC, but ofi_rxm does not ask it for a shared receive context"
		f.Fix = "set " + variables
	default:
		return nil
	}
	return []diag.Finding{f}
}

// hintFindings proposes the smallest change to the hints that makes some domain match.
func (e explainer) hintFindings() []diag.Finding {
	f := diag.Finding{ID: diag.FIHintsNoMatch, Evidence: "no provider offers a domain, even for empty hints", Fix: "FI_LOG_LEVEL=info shows each provider's reason"}
	if len(e.Verdicts) == 0 {
		if e.filterFindings() != nil {
			return nil
		}
		return []diag.Finding{f}
	}
	v := slices.MinFunc(e.Verdicts, func(a, b Verdict) int {
		names := func(v Verdict) int { return len(v.Drop.only(hint.byName)) }
		return cmp.Or(names(a)-names(b), len(a.Drop)-len(b.Drop), len(a.Add)-len(b.Add))
	})
	var steps []string
	if len(v.Drop) > 0 {
		steps = append(steps, "drop "+v.Drop.String())
	}
	if len(v.Add) > 0 {
		steps = append(steps, "add "+v.additions()+", and make the program meet those requirements")
	}
	if slices.Contains(v.Drop, hint{field: mrMode, value: mrBasic}) {
		steps = append(steps, "FI_MR_BASIC is deprecated and must stand alone: it means FI_MR_VIRT_ADDR|FI_MR_ALLOCATED|FI_MR_PROV_KEY")
	}
	f.Evidence = fmt.Sprintf("nearest to a match is %s on %s: %s", v.Provider, v.Domain, v.Reason())
	f.Fix = strings.Join(steps, "; ")
	return []diag.Finding{f}
}
