package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// manualCommand is for packagers. It does not use Cobra's generator, which would add three modules for everyone who imports Yonder.
func manualCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "manual DIR",
		Short:  "Write the man pages into a folder",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(c *cobra.Command, args []string) error {
			if err := os.MkdirAll(args[0], 0o755); err != nil {
				return work(err)
			}
			return work(writePages(args[0], c.Root()))
		},
	}
}

func writePages(dir string, c *cobra.Command) error {
	for _, sub := range visibleCommands(c) {
		if err := writePages(dir, sub); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dir, pageName(c)+".1"), []byte(page(c)), 0o644)
}

func visibleCommands(c *cobra.Command) []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(c.Commands()), func(sub *cobra.Command) bool { return !sub.IsAvailableCommand() })
}

func pageName(c *cobra.Command) string { return strings.ReplaceAll(c.CommandPath(), " ", "-") }

func page(c *cobra.Command) string {
	var b strings.Builder
	put := func(format string, texts ...string) {
		var args []any
		for _, text := range texts {
			args = append(args, roff(text))
		}
		fmt.Fprintf(&b, format+"\n", args...)
	}
	c.InitDefaultHelpFlag()
	put(`.TH %s 1 "" "yonder %s" "Yonder Manual"`, strings.ToUpper(pageName(c)), c.Root().Version)
	put(".nh\n.ad l\n.SH NAME\n%s \\- %s", pageName(c), c.Short)
	put(".SH SYNOPSIS")
	if c.HasAvailableSubCommands() {
		put("%s COMMAND [flags]", c.CommandPath())
	} else {
		put("%s", c.UseLine())
	}
	put(".SH DESCRIPTION\n%s", cmp.Or(c.Long, c.Short+"."))
	if c.HasAvailableSubCommands() {
		put(".SH COMMANDS")
	}
	for _, sub := range visibleCommands(c) {
		put(".TP\n.BR %s (1)\n%s", pageName(sub), sub.Short)
	}
	put(".SH OPTIONS")
	c.Flags().VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		value, usage := pflag.UnquoteUsage(f)
		if !slices.Contains([]string{"", "false", "0", "0s", "[]"}, f.DefValue) {
			usage += " (default " + f.DefValue + ")"
		}
		put(".TP")
		if f.Shorthand != "" {
			fmt.Fprintf(&b, `\fB\-%s\fR, `, f.Shorthand)
		}
		put(`\fB%s\fR \fI%s\fR`+"\n%s", "--"+f.Name, value, usage)
	})
	if c.HasExample() {
		put(".SH EXAMPLES\n.nf\n%s\n.fi", c.Example)
	}
	put(".SH EXIT STATUS\n0 if all is well, 1 on a failure or a fault, and 2 on wrong usage.\n.SH SEE ALSO")
	if c.HasParent() {
		put(".BR %s (1),", pageName(c.Parent()))
	}
	put(".I /usr/share/doc/yonder")
	return b.String()
}

// roff escapes text, so that no line is read as a request, and no dash or quote that a reader may copy is typeset.
func roff(text string) string {
	escape := strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, "~", `\(ti`, "\n.", "\n\\&.")
	return escape.Replace("\n" + strings.TrimRight(text, "\n"))[1:]
}
