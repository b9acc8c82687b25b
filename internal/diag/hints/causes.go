package hints

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag"
)

func (q inquiry) causes() (causes []diag.Finding) {
	ports := q.portFindings()
	if q.Matches {
		return ports // They still matter, since the match may be TCP.
	}
	// A port with no address is the cause only if no other could have served.
	if ports != nil && !slices.ContainsFunc(q.connected(), q.wants) {
		causes, ports = ports, nil
	} else if causes = q.providerFindings(); causes == nil {
		causes = q.xrcFindings()
	}
	// If what was asked for by name is not there, a change to the other hints is no cure.
	if causes == nil || !slices.ContainsFunc(q.Hints, hint.byName) {
		causes = append(causes, q.hintFindings()...)
	}
	return slices.Concat(causes, q.filterFindings(), ports)
}

// isLayer reports whether a provider works only over others.
func isLayer(name string) bool {
	return strings.HasPrefix(name, "ofi_") || strings.HasPrefix(name, "off_")
}

func (q inquiry) offers(name string) bool {
	return slices.ContainsFunc(q.Verdicts, func(v Verdict) bool { return slices.Contains(strings.Split(v.Provider, ";"), name) })
}

// named returns the providers that the hints ask for.
func (q inquiry) named() []string {
	return slices.DeleteFunc(strings.Split(q.Hints.providerName(), ";"), func(name string) bool { return name == "" || name[0] == '^' })
}

// hidden reports whether $FI_PROVIDER is why a provider offers nothing.
func (q inquiry) hidden(name string) bool {
	list, negated := strings.CutPrefix(strings.ToLower(os.Getenv("FI_PROVIDER")), "^")
	listed := slices.Contains(strings.FieldsFunc(list, func(r rune) bool { return r == ',' || r == ';' }), name)
	return list != "" && listed == negated && (negated || !isLayer(name)) && !q.offers(name)
}

func hiding(names ...string) []diag.Finding {
	return []diag.Finding{{
		ID: "fi-provider-hidden", Evidence: fmt.Sprintf("$FI_PROVIDER is %q, which hides %s", os.Getenv("FI_PROVIDER"), strings.Join(names, ", ")),
		Fix: "unset FI_PROVIDER, or let it allow the provider that the program needs",
	}}
}

// providerFindings explains a provider that was asked for and offers nothing.
func (q inquiry) providerFindings() []diag.Finding {
	for _, name := range q.named() {
		started, noDevice := slices.Contains(q.providers, name), q.machine.WhyNoRDMA()
		switch {
		case q.offers(name):
		case started && q.hidden(name):
			return hiding(name)
		case noDevice != nil && (name == "verbs" || name == "efa"):
			return []diag.Finding{diag.Of(noDevice)}
		case !started:
			return []diag.Finding{{
				ID:       "fi-provider-missing",
				Evidence: fmt.Sprintf("libfabric %s has no provider %q: it is not built in, or found no device to start on; the nearest is %s", q.Version, name, nearest(name, q.providers)),
				Fix:      "check the name, or use a libfabric that was built with it; $FI_PROVIDER_PATH says where those are that load separately",
			}}
		case !isLayer(name):
			return []diag.Finding{{
				ID: "fi-provider-idle", Evidence: fmt.Sprintf("libfabric %s has %s, but it offers no domain even for empty hints", q.Version, name),
				Fix: "check that its device is there and may be opened; FI_LOG_LEVEL=info shows the provider's reason",
			}}
		}
	}
	return nil
}

// filterFindings tells of the providers that were never asked, if any would have done.
func (q inquiry) filterFindings() []diag.Finding {
	hidden := slices.DeleteFunc(slices.Clone(q.providers), func(name string) bool { return !q.hidden(name) })
	if len(hidden) == 0 || len(q.named()) > 0 && len(q.Verdicts) > 0 || slices.ContainsFunc(q.named(), q.hidden) {
		return nil
	}
	return hiding(hidden...)
}

// xrcFindings explains what keeps XRC away, if that is not the hints.
func (q inquiry) xrcFindings() []diag.Finding {
	byProtocol := q.Hints.get(protocol).value == protocolXRC
	if !byProtocol && q.Hints.get(xrc).name == "" && !(Place{Domain: q.Hints.get(domain).name}).isXRC() {
		return nil
	}
	const variables = "FI_OFI_RXM_USE_SRX=1 and FI_VERBS_PREFER_XRC=1"
	over := func(provider string) bool {
		return slices.ContainsFunc(q.Verdicts, func(v Verdict) bool { return v.isXRC() && strings.HasSuffix(v.Provider, provider) })
	}
	f := diag.Finding{ID: "fi-xrc-unavailable"}
	switch {
	case !over("verbs"):
		f.Evidence, f.Fix = "verbs offers no domain for XRC, even with a shared receive context", "use an adapter that has XRC; beneath ofi_rxm also set "+variables
	case q.Hints.layered() && !over("ofi_rxm"):
		f.Evidence, f.Fix = "verbs offers XRC, but ofi_rxm does not ask it for a shared receive context", "set "+variables
	default:
		return nil
	}
	return []diag.Finding{f}
}

// hintFindings gives the least change that makes a match.
func (q inquiry) hintFindings() []diag.Finding {
	f := diag.Finding{ID: "fi-hints-no-match", Evidence: "no provider offers a domain, even for empty hints", Fix: "FI_LOG_LEVEL=info shows each provider's reason"}
	if len(q.Verdicts) == 0 {
		if q.filterFindings() != nil {
			return nil
		}
		return []diag.Finding{f}
	}
	v := slices.MinFunc(q.Verdicts, func(a, b Verdict) int {
		names := func(v Verdict) int { return len(v.Drop.only(hint.byName)) }
		return cmp.Or(names(a)-names(b), len(a.Drop)-len(b.Drop), len(a.Add)-len(b.Add))
	})
	var steps []string
	if len(v.Drop) > 0 {
		steps = append(steps, "drop "+v.Drop.String())
	}
	if len(v.Add) > 0 {
		steps = append(steps, "add "+v.additions()+", and have the program keep to that")
	}
	if slices.Contains(v.Drop, hint{field: mrMode, value: mrBasic}) {
		steps = append(steps, "FI_MR_BASIC is deprecated and must stand alone: it means FI_MR_VIRT_ADDR|FI_MR_ALLOCATED|FI_MR_PROV_KEY")
	}
	f.Evidence, f.Fix = fmt.Sprintf("nearest to a match is %s on %s: %s", v.Provider, v.Domain, v.Reason()), strings.Join(steps, "; ")
	return []diag.Finding{f}
}
