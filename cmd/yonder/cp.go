package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/yonder-rdma/yonder/cmd/yonder/internal/rpc"

	"github.com/spf13/cobra"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/cmd/yonder/internal/filecopy"
	"github.com/yonder-rdma/yonder/internal/measure"
	"github.com/yonder-rdma/yonder/internal/sanitize"
)

type cpFlags struct {
	nodeFlags
	asJSON, inPlace bool
}

// A location names a file. The file is local if addr is empty.
type location struct{ addr, name string }

func (l location) String() string {
	if l.addr == "" {
		return l.name
	}
	return l.addr + "/" + l.name
}

var remotePattern = regexp.MustCompile(`(?s)^(\[[^/\]]+\]|[^/:]+):(\d*)/(.*)$`)

// parseLocation reads HOST:PORT/NAME or a path. A name may hold any byte, so only the address is cleaned.
func parseLocation(text string) location {
	m := remotePattern.FindStringSubmatch(strings.TrimLeftFunc(text, sanitize.Padding))
	if m == nil {
		return location{name: text}
	}
	return location{strings.TrimSuffix(m[1]+":"+m[2], ":"), m[3]}
}

func cpCommand() *cobra.Command {
	var f cpFlags
	c := &cobra.Command{
		Use:   "cp SRC DST",
		Short: "Copy a file to or from a server",
		Long: "Cp copies one file to or from a host that runs `yonder serve --dir`. Write the remote file as\n" +
			"HOST:PORT/NAME, or as HOST:/NAME for the default port. The destination appears only once it is\n" +
			"complete, checksummed and synced.",
		Example: "  yonder cp model.bin node2:7471/models/\n  yonder cp node2:/models/model.bin .",
		Args:    cobra.ExactArgs(2),
		RunE: func(c *cobra.Command, args []string) error {
			if _, err := f.parse(); err != nil {
				return err
			}
			src, dst := parseLocation(args[0]), parseLocation(args[1])
			switch {
			case src.addr == "" && dst.addr == "":
				return errors.New("either SRC or DST must have the form HOST:PORT/NAME")
			case src.addr != "" && dst.addr != "":
				return errors.New("either SRC or DST must be local; put ./ before a path that looks like HOST:PORT/NAME")
			case src.name == "":
				return errors.New("the source names no file")
			case src == location{name: "-"} || dst == location{name: "-"}:
				return errors.New("cp cannot use standard input or output; for a file named -, write ./-")
			case dst == location{}:
				return errors.New("the destination is empty")
			default:
				return work(f.run(c.Context(), c.OutOrStdout(), src, dst))
			}
		},
	}
	f.add(c)
	c.Flags().BoolVar(&f.inPlace, "in-place", false, "overwrite the start of a published region, or of a local block device; a failure leaves it partly written")
	c.Flags().BoolVar(&f.asJSON, "json", false, "print the result as JSON")
	return c
}

// A copyReport is the output of cp --json.
type copyReport struct {
	Source      string      `json:"source"`
	Destination string      `json:"destination"`
	Bytes       int64       `json:"bytes"`
	Seconds     float64     `json:"seconds"`
	Checksum    string      `json:"crc32c"`
	Durable     bool        `json:"durable"`
	Path        yonder.Path `json:"path"`
}

func (f *cpFlags) run(ctx context.Context, out io.Writer, src, dst location) error {
	if src.addr == "" { // A typing mistake should not have to wait for the network.
		if _, err := os.Stat(src.name); err != nil {
			return fmt.Errorf("read %q: %w", src.name, errors.Unwrap(err))
		}
	}
	node, peer, err := rpc.Dial(ctx, f.config, src.addr+dst.addr)
	if err != nil {
		return err
	}
	defer node.Close()
	client := &filecopy.Client{Node: node, Peer: peer, InPlace: f.inPlace}
	bar := &progressBar{name: src.name}
	if onTerminal() {
		client.Progress = bar.set
	}
	move := client.Get
	if src.addr == "" {
		move = client.Put
	}
	began := time.Now()
	res, err := move(ctx, src.name, dst.name)
	took := time.Since(began)
	bar.erase()
	if err != nil {
		return err
	}
	dst.name = res.Name
	r := copyReport{src.String(), dst.String(), res.Size, took.Seconds(), fmt.Sprintf("%08x", res.Sum), res.Durable, res.Path}
	if f.asJSON {
		return json.NewEncoder(out).Encode(r)
	}
	state := "durable"
	if !r.Durable {
		state = "not durable, since it is in memory"
	}
	_, err = fmt.Fprintf(out, "%q: %d bytes in %s, %s GB/s over %s, %s; CRC-32C %s; %s\n", r.Destination, r.Bytes, formatDuration(int64(took)),
		measure.Digits(float64(r.Bytes)/r.Seconds/1e9), r.Path.Transport, r.Path.Rung(yonder.Read|yonder.Write), r.Checksum, state)
	return err
}
