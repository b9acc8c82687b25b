package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/internal/bench"
	"github.com/yonder-rdma/yonder/internal/region"
	"github.com/yonder-rdma/yonder/internal/scratch"
)

const listening = "listening on "

type serveFlags struct {
	nodeFlags
	mem, files []string
	write      bool
	scratch    string
	verbose    bool
	partner    bool
	cpu        int
}

// An offer is a region to publish: memory of a size, or else a file.
type offer struct {
	name, path string
	size       int64
}

func serveCommand() *cobra.Command {
	var f serveFlags
	c := &cobra.Command{
		Use:   "serve",
		Short: "Publish memory and files",
		Long: "Serve publishes memory and files to holders of the key, until it is interrupted.\n" +
			"It also lends scratch memory to `yonder check` and `yonder bench`.",
		Example: "  yonder serve --listen :7471 --mem table=1G --file weights=model.bin",
		Args:    cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			if _, err := f.parse(); err != nil {
				return err
			}
			offers, err := f.offers()
			if err != nil {
				return err
			}
			limit, err := parseSize(f.scratch)
			if err != nil {
				return fmt.Errorf("--scratch: %w", err)
			}
			return work(f.serve(c.Context(), c.OutOrStdout(), offers, limit))
		},
	}
	f.add(c)
	flags := c.Flags()
	flags.StringVar(&f.config.Listen, "listen", "127.0.0.1:7471", "accept peers at `ADDR`; :7471 is every interface")
	flags.StringArrayVar(&f.mem, "mem", nil, "publish zeroed memory, as `NAME=SIZE`; may be repeated")
	flags.StringArrayVar(&f.files, "file", nil, "publish a file, as `NAME=PATH`; may be repeated")
	flags.BoolVar(&f.write, "write", false, "allow writes and atomics on what is published")
	flags.StringVar(&f.scratch, "scratch", "1G", "lend at most `SIZE` to check and bench; 0 lends none")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "log every peer that comes and goes")
	flags.BoolVar(&f.partner, "partner", false, "end when standard input does")
	flags.IntVar(&f.cpu, "cpu", -1, "run on this CPU only")
	flags.Lookup("partner").Hidden, flags.Lookup("cpu").Hidden = true, true
	return c
}

func (f *serveFlags) offers() (offers []offer, err error) {
	if strings.TrimSpace(f.config.Listen) == "" {
		return nil, fmt.Errorf("--listen is empty")
	}
	taken := map[string]bool{}
	for i, text := range append(f.mem, f.files...) {
		flag, form := "--file", "NAME=PATH"
		if i < len(f.mem) {
			flag, form = "--mem", "NAME=SIZE"
		}
		name, value, _ := strings.Cut(text, "=")
		o := offer{name: strings.TrimSpace(name)}
		switch err = region.CheckName(o.name); {
		case value == "":
			err = fmt.Errorf("it takes the form %s", form)
		case err != nil:
		case taken[o.name]:
			err = fmt.Errorf("the name is given twice")
		case flag == "--file":
			o.path = value
		default:
			if o.size, err = parseSize(value); err == nil && o.size == 0 {
				err = fmt.Errorf("the size must be positive")
			}
		}
		if err != nil {
			return nil, fmt.Errorf("%s %q: %w", flag, text, err)
		}
		taken[o.name], offers = true, append(offers, o)
	}
	return offers, nil
}

func (f *serveFlags) serve(ctx context.Context, out io.Writer, offers []offer, limit int64) error {
	if f.cpu >= 0 {
		if err := bench.Pin(f.cpu); err != nil {
			return err
		}
	}
	level := slog.LevelWarn
	if f.verbose {
		level = slog.LevelDebug
	}
	if !f.partner {
		f.config.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))
	}
	node, err := yonder.Open(f.config)
	if err != nil {
		return err
	}
	defer node.Close()
	access := yonder.Read
	if f.write {
		access |= yonder.Write | yonder.Atomic
	}
	for _, o := range offers {
		var r *yonder.Region
		if o.path != "" {
			r, err = node.MapFile(o.path, access)
		} else {
			r, err = node.Alloc(o.size, access)
		}
		if err == nil {
			err = r.Publish(o.name)
		}
		if err != nil {
			return err
		}
	}
	fmt.Fprintln(out, listening+node.Addr())
	if f.partner {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			node.Close()
		}()
	}
	(&scratch.Server{Node: node, Limit: limit, Runner: bench.Mirror}).Serve(ctx)
	return nil
}
