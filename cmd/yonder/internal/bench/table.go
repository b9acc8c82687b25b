package bench

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/cmd/yonder/internal/display"
	"github.com/yonder-rdma/yonder/internal/measure"
)

// A Table prints results as they come. On a terminal it also shows a line of progress.
type Table struct {
	out          io.Writer
	asJSON       bool
	terminal     bool
	begun        bool
	foreignCalls bool // whether the current path calls a C library, which adds a column
}

func NewTable(out io.Writer, asJSON bool) *Table {
	return &Table{out: out, asJSON: asJSON, terminal: display.OnTerminal()}
}

// Progress replaces the line of progress.
func (t *Table) Progress(text string) {
	if t.terminal {
		fmt.Fprint(os.Stderr, "\r\x1b[K", text)
	}
}

const tableRow = "%-18s %5s %5v %4v %14s %8s %8s %8s %9s %9s%s\n"

// Begin prints the path and the header for the results that follow.
func (t *Table) Begin(path yonder.Path) {
	if t.asJSON {
		return
	}
	if t.begun {
		fmt.Fprintln(t.out)
	}
	t.begun = true
	t.foreignCalls = path.Transport == "verbs"
	// The benchmark allows one transport at a time, so refusals of the others tell the user nothing.
	path.Refusals = slices.DeleteFunc(path.Refusals, func(r yonder.Refusal) bool { return r.ID == "transport-disabled" })
	fmt.Fprintf(t.out, "%v\n"+tableRow, path, "workload", "size", "depth", "gor", "median", "p50", "p99", "p99.9", "cpu", "allocs/op", t.calls("calls/op"))
}

func (t *Table) Add(r Result) error {
	t.Progress("")
	if t.asJSON {
		return json.NewEncoder(t.out).Encode(r)
	}
	name := r.Name
	if r.Direction == "in" {
		name += " (in)"
	}
	_, err := fmt.Fprintf(t.out, tableRow, name, display.Size(r.Size), r.Depth, r.Goroutines,
		fmt.Sprintf("%s %-5s", measure.Digits(r.Median), r.Unit), display.Duration(r.P50), display.Duration(r.P99), display.Duration(r.P999),
		fmt.Sprintf("%.1f+%.1f", r.InitiatorCPU, r.TargetCPU), fmt.Sprintf("%.2f", r.Allocations), t.calls(fmt.Sprintf("%.3f", r.ForeignCalls)))
	if f := r.Floor; f.Over > 0 {
		fmt.Fprintf(t.out, "  %.2f times the server's own write and fdatasync (%s) and a round trip (%s)\n", f.Over, display.Duration(int64(f.LocalSync)), display.Duration(int64(f.RoundTrip)))
	}
	return err
}

// calls formats a cell of the column of foreign calls, or returns "" if there is no such column.
func (t *Table) calls(text string) string {
	if !t.foreignCalls {
		return ""
	}
	return fmt.Sprintf(" %9s", text)
}
