package hints

import (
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
			ID: "fabric-library-missing", Evidence: sanitize.Text(err.Error()),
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
