package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/yonder-rdma/yonder"
	"github.com/yonder-rdma/yonder/gpu"
	"github.com/yonder-rdma/yonder/internal/memory/region"
	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// An offer is a region to publish: memory of a size, a file, or a file that is made at a size if it is missing.
type offer struct {
	name, path string
	size       int64
	onGPU      bool
	device     int
}

func (f *serveFlags) offers() (offers []offer, err error) {
	taken := map[string]bool{}
	for i, text := range slices.Concat(f.mem, f.gpus, f.files) {
		flag, form := "--file", "NAME=PATH"
		if i < len(f.mem) {
			flag, form = "--mem", "NAME=SIZE"
		} else if i < len(f.mem)+len(f.gpus) {
			flag, form = "--gpu", "NAME=SIZE[@INDEX]"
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
		case flag == "--gpu":
			size, index, _ := strings.Cut(value, "@")
			device, bad := strconv.ParseUint(cmp.Or(strings.TrimFunc(index, sanitize.Padding), "0"), 10, 16)
			o.size, err = parsePositiveSize(size)
			if bad != nil {
				err = fmt.Errorf("the index of a GPU is a number from 0")
			}
			o.onGPU, o.device = true, int(device)
		default:
			o.size, err = parsePositiveSize(value)
		}
		if err != nil {
			return nil, fmt.Errorf("%s %q: %w", flag, text, err)
		}
		taken[o.name], offers = true, append(offers, o)
	}
	for _, text := range f.created {
		name, value, _ := strings.Cut(text, "=")
		i := slices.IndexFunc(offers, func(o offer) bool { return o.name == strings.TrimSpace(name) && o.path != "" })
		if value == "" || i < 0 {
			err = fmt.Errorf("it takes the form NAME=SIZE, with the name of a --file")
		} else {
			offers[i].size, err = parsePositiveSize(value)
		}
		if err != nil {
			return nil, fmt.Errorf("--create %q: %w", text, err)
		}
	}
	return offers, nil
}

func parsePositiveSize(text string) (int64, error) {
	size, err := parseSize(text)
	if err == nil && size == 0 {
		err = errors.New("the size must be positive")
	}
	return size, err
}

func (f *serveFlags) region(node *yonder.Node, o offer) (*yonder.Region, error) {
	access := yonder.Read
	if f.write {
		access |= yonder.Write | yonder.Atomic
	}
	if o.onGPU {
		return gpu.Alloc(node, o.device, o.size, access&^yonder.Atomic)
	} else if o.path == "" {
		return node.Alloc(o.size, access)
	}
	var opts []yonder.RegionOption
	if f.nicDurable {
		opts = append(opts, yonder.NICDurable())
	}
	r, err := node.MapFile(o.path, access, opts...)
	switch {
	case o.size == 0:
	case errors.Is(err, fs.ErrNotExist):
		return node.CreateFile(o.path, o.size, access, opts...)
	case err == nil && r.Size() != o.size:
		return nil, fmt.Errorf("%q is there already, with %d bytes and not the %d of --create", o.path, r.Size(), o.size)
	}
	return r, err
}
