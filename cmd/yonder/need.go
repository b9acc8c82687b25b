package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/yonder-rdma/yonder/internal/diag/hints"
	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// addNeedFlag adds --need to the info command. Only with that flag does info load libfabric.
func addNeedFlag(c *cobra.Command, asJSON *bool) {
	lists := c.Flags().StringArray("need", nil, "explain which libfabric providers match this `LIST` of hints, and why the others do not; - reads the list from standard input")
	c.MarkFlagsMutuallyExclusive("need", "device")
	c.Example = "  yonder info --need rma,atomic,ep=msg\n" +
		"  yonder info --need 'provider=verbs;ofi_rxm, mr=local|virt_addr, progress=auto'\n" +
		"  grep 'hints->' program.c | yonder info --need -"
	runInfo := c.RunE
	c.RunE = func(c *cobra.Command, args []string) error {
		if !c.Flags().Changed("need") {
			return runInfo(c, args)
		}
		given, err := readHints(*lists, c.InOrStdin())
		if err != nil {
			return fmt.Errorf("--need: %w", err)
		}
		return work(explainHints(c.OutOrStdout(), given, *asJSON))
	}
}

func readHints(lists []string, in io.Reader) (hints.Hints, error) {
	for i, list := range lists {
		if list == "-" {
			text, err := io.ReadAll(io.LimitReader(in, hints.MaxText+1))
			if err != nil {
				return nil, err
			}
			lists[i] = string(text)
		}
	}
	return hints.Parse(strings.Join(lists, "\n"))
}

func explainHints(out io.Writer, given hints.Hints, asJSON bool) error {
	r, err := hints.Explain(given)
	switch {
	case err != nil:
		return err
	case asJSON:
		err = encodeUnescaped(out, r)
	default:
		printVerdicts(out, r)
	}
	if err == nil && !r.Matches {
		return errors.New("nothing matches: " + string(r.Findings[0].ID))
	}
	return err
}

func printVerdicts(out io.Writer, r hints.Report) {
	if r.Version != "" {
		fmt.Fprintf(out, "libfabric %s, asked for: %v\n\n", r.Version, r.Hints)
		w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
		for _, v := range r.Verdicts {
			domain, verdict := v.Domain, v.Reason()
			if v.Fabric != "" {
				domain += " (" + v.Fabric + ")"
			}
			if v.Matches {
				verdict = "matches as " + v.Endpoints.String()
			}
			fmt.Fprintf(w, "%s\t%s\t%s\n", sanitize.Text(v.Provider), sanitize.Text(domain), verdict)
		}
		for _, name := range r.Idle {
			fmt.Fprintf(w, "%s\t-\toffers no domain\n", sanitize.Text(name))
		}
		w.Flush()
	}
	for i, f := range r.Findings {
		if i > 0 || r.Version != "" {
			fmt.Fprintln(out)
		}
		fmt.Fprint(out, explain("libfabric", f))
	}
}
