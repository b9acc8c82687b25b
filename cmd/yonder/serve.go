package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/cmd/yonder/internal/filecopy"
	"github.com/yonder-rdma/yonder/internal/bench"
	"github.com/yonder-rdma/yonder/internal/control"
	"github.com/yonder-rdma/yonder/internal/sanitize"
	"github.com/yonder-rdma/yonder/internal/scratch"
)

const listening = "listening on "

type serveFlags struct {
	nodeFlags
	mem, gpus, files  []string
	created           []string
	dir, scratchDir   string
	write, nicDurable bool
	scratch           string
	metrics           string
	drain             time.Duration
	verbose, json     bool
	partner           bool
	cpu               int
}

func serveCommand() *cobra.Command {
	var f serveFlags
	c := &cobra.Command{
		Use:   "serve",
		Short: "Publish memory and files",
		Long: "Serve publishes memory and files to holders of the key, until it is interrupted.\n" +
			"It lets `yonder cp` at a folder, and lends scratch memory to `yonder check` and `yonder bench`.\n" +
			"SIGTERM and SIGINT let the work under way finish first, and SIGHUP reads the keys again.",
		Example: "  yonder serve --listen :7471 --mem table=1G --file weights=model.bin\n  yonder serve --write --dir /data --file wal=/mnt/pmem/wal --create wal=1G",
		Args:    cobra.NoArgs,
		RunE: func(c *cobra.Command, _ []string) error {
			if _, err := f.parse(); err != nil {
				return err
			}
			switch {
			case strings.TrimSpace(f.config.Listen) == "":
				return errors.New("--listen is empty")
			case f.metrics != "" && strings.TrimFunc(f.metrics, sanitize.Padding) == "":
				return errors.New("--metrics is blank")
			case f.config.MaxPeers < 1:
				return errors.New("--max-peers is 1 or more")
			case f.drain <= 0:
				return errors.New("--drain-timeout must be positive")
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
	flags.StringArrayVar(&f.gpus, "gpu", nil, "publish zeroed memory of a GPU, as `NAME=SIZE[@INDEX]`; may be repeated")
	flags.StringArrayVar(&f.files, "file", nil, "publish a file or a device, as `NAME=PATH`; may be repeated")
	flags.StringArrayVar(&f.created, "create", nil, "make the --file of that name if it is missing, as `NAME=SIZE`; may be repeated")
	flags.StringVar(&f.dir, "dir", "", "let cp at the files under `PATH`")
	flags.BoolVar(&f.write, "write", false, "allow writes and atomics on what is published, and copies into --dir")
	flags.BoolVar(&f.nicDurable, "nic-durable", false, "declare that a NIC's writes to persistent memory are durable: DDIO is off, or there is eADR")
	flags.StringVar(&f.scratchDir, "scratch-dir", "", "make the files of check and bench in `PATH` (default $TMPDIR)")
	flags.StringVar(&f.scratch, "scratch", "1G", "lend at most `SIZE` to check and bench; 0 lends none")
	flags.IntVar(&f.config.MaxPeers, "max-peers", control.DefaultMaxPeers, "turn peers away beyond `N`")
	flags.StringVar(&f.metrics, "metrics", "", "serve /metrics for Prometheus, and /healthz, over HTTP at `HOST:PORT`")
	flags.DurationVar(&f.drain, "drain-timeout", 25*time.Second, "how long work under way may take after a signal")
	flags.BoolVar(&f.json, "json", false, "log a line of JSON for each event")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "log every peer that comes and goes")
	flags.BoolVar(&f.partner, "partner", false, "read the key from standard input, and end when that does")
	flags.IntVar(&f.cpu, "cpu", -1, "run on this CPU only")
	flags.Lookup("partner").Hidden, flags.Lookup("cpu").Hidden = true, true
	return c
}

func (f *serveFlags) serve(ctx context.Context, out io.Writer, offers []offer, limit int64) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP) // First, since large regions take a while to make.
	if f.cpu >= 0 {
		if err := bench.Pin(f.cpu); err != nil {
			return err
		}
	}
	if f.partner {
		var err error
		if f.config.Key, err = partnerKey(os.Stdin); err != nil {
			return err
		}
	}
	f.config.Logger = f.logger()
	node, err := yonder.Open(f.config)
	if err != nil {
		return err
	}
	defer node.Close()
	copies := &filecopy.Server{Node: node, Writable: f.write, Published: map[string]*yonder.Region{}, Mapped: map[string]filecopy.Mapped{}}
	defer copies.Stop()
	if f.dir != "" {
		if copies.Root, err = os.OpenRoot(f.dir); err != nil {
			return fmt.Errorf("--dir %q: %w", f.dir, cmp.Or(errors.Unwrap(err), err))
		}
	}
	for _, o := range offers {
		r, err := f.region(node, o)
		if err == nil {
			err = r.Publish(o.name)
		}
		copies.Published[o.name] = r
		if err != nil {
			return err
		}
		if file, err := os.Stat(o.path); err == nil {
			copies.Mapped[o.name] = filecopy.Mapped{Path: o.path, Info: file}
		}
	}
	watch := &monitor{node: node, published: copies.Published, maxPeers: f.config.MaxPeers}
	banner := listening + node.Addr()
	if f.metrics != "" {
		addr, stop, err := watch.listen(strings.TrimFunc(f.metrics, sanitize.Padding), f.config.Logger)
		if err != nil {
			return fmt.Errorf("--metrics: %w", err)
		}
		defer stop()
		banner += "\nmetrics on " + addr
	}
	fmt.Fprintln(out, banner)

	answering, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	go (&scratch.Server{Node: node, Limit: limit, Dir: f.scratchDir, Runner: bench.Mirror, Other: copies.Take}).Serve(answering)
	if f.partner {
		awaitEndOfInput(ctx)
		return nil
	}
	for ctx.Err() == nil {
		select {
		case <-hangups:
			if err := node.ReloadKeys(); err != nil {
				f.config.Logger.Error("the keys stay as they were", "cause", err)
			}
		case <-ctx.Done():
		}
	}

	watch.draining.Store(true)
	ctx, cancel := context.WithTimeoutCause(answering, f.drain, fmt.Errorf("the --drain-timeout of %v has passed, and work under way was cut short", f.drain))
	defer cancel()
	copies.Drain(ctx)
	if node.Shutdown(ctx) != nil {
		return context.Cause(ctx)
	}
	return nil
}

func (f *serveFlags) logger() *slog.Logger {
	options := &slog.HandlerOptions{Level: slog.LevelWarn}
	if f.verbose {
		options.Level = slog.LevelDebug
	}
	switch {
	case f.partner:
		return slog.New(slog.DiscardHandler)
	case f.json:
		return slog.New(slog.NewJSONHandler(os.Stderr, options))
	}
	return slog.New(slog.NewTextHandler(os.Stderr, options))
}

func awaitEndOfInput(ctx context.Context) {
	ctx, leave := context.WithCancel(ctx)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		leave()
	}()
	<-ctx.Done()
}
