package hints

import (
	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/sanitize"
	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

// A Report says where some hints match, and why not elsewhere.
type Report struct {
	Version  string    `json:"libfabric"` // "" if it is missing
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
			Fix: "install libfabric 1.17 or later (libfabric1 on Debian) or put its directory in $LD_LIBRARY_PATH, and build without the tag static",
		}}}, nil
	}
	return explain(library, host.This, hints)
}

// An inquiry looks for the causes behind a report.
type inquiry struct {
	Report
	*survey
	machine   host.Machine
	providers []string // that have started
}

func explain(library ofi.Library, machine host.Machine, hints Hints) (Report, error) {
	q := inquiry{survey: newSurvey(library), machine: machine}
	q.Report = Report{Version: library.Version(), Hints: hints, Verdicts: q.verdicts(hints), Idle: []string{}, Findings: []diag.Finding{}}
	q.Matches = len(q.Verdicts) > 0 && q.Verdicts[0].Matches
	for _, o := range q.find(ofi.Hints{Providers: true}) {
		q.providers = append(q.providers, o.Provider)
		if !isLayer(o.Provider) && !q.offers(o.Provider) {
			q.Idle = append(q.Idle, o.Provider)
		}
	}
	for _, f := range q.causes() {
		q.Findings = append(q.Findings, diag.Printable(f))
	}
	return q.Report, q.err
}
