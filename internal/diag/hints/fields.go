package hints

import (
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/sys/ofi"
)

// A field is a member of struct fi_info.
type field struct {
	path      string
	short     string                   // another name for it, besides the last part of its path
	constants *constantSet             // nil if it takes a plain number
	add       func(*ofi.Hints, uint64) // nil if the field selects by name
}

var (
	provider = &field{path: "fabric_attr->prov_name", short: "provider"}
	fabric   = &field{path: "fabric_attr->name", short: "fabric"}
	domain   = &field{path: "domain_attr->name", short: "domain"}
	// layer asks for ofi_rxm or ofi_rxd on top of any provider. It is not a real field.
	layer = &field{path: "layer"}
	// xrc keeps only the XRC domains, which no real hint can do under ofi_rxm.
	xrc = &field{path: "xrc"}

	caps       = &field{"caps", "cap", capabilities, func(h *ofi.Hints, v uint64) { h.Caps |= v }}
	endpoint   = &field{"ep_attr->type", "ep", endpointTypes, func(h *ofi.Hints, v uint64) { h.Type = int32(v) }}
	protocol   = &field{"ep_attr->protocol", "proto", protocols, func(h *ofi.Hints, v uint64) { h.Protocol = uint32(v) }}
	mode       = &field{"mode", "", modes, func(h *ofi.Hints, v uint64) { h.Mode |= v }}
	mrMode     = &field{"domain_attr->mr_mode", "mr", mrModes, func(h *ofi.Hints, v uint64) { h.MRMode |= int32(v) }}
	format     = &field{"addr_format", "", addressFormats, func(h *ofi.Hints, v uint64) { h.AddressFormat = uint32(v) }}
	txContexts = &field{"ep_attr->tx_ctx_cnt", "", contextCounts, func(h *ofi.Hints, v uint64) { h.Tx.Count = v }}
	rxContexts = &field{"ep_attr->rx_ctx_cnt", "", contextCounts, func(h *ofi.Hints, v uint64) { h.Rx.Count = v }}
	api        = &field{"api", "version", nil, func(h *ofi.Hints, v uint64) { h.API = uint32(v) }}
)

// fields begins with what a program would least like to give up. A constant with
// no field, or the last part of a path, refers to the first field that has it.
var fields = []*field{
	provider, layer, domain, fabric, xrc, endpoint, caps, protocol, txContexts, rxContexts, mode, mrMode, format,
	{"ep_attr->max_msg_size", "", nil, func(h *ofi.Hints, v uint64) { h.MaxTransfer = v }},
	{"ep_attr->mem_tag_format", "", nil, func(h *ofi.Hints, v uint64) { h.TagFormat = v }},
	{"domain_attr->threading", "thread", threadModels, func(h *ofi.Hints, v uint64) { h.Threading = int32(v) }},
	{"domain_attr->data_progress", "progress", progressModels, func(h *ofi.Hints, v uint64) { h.DataProgress = int32(v) }},
	{"domain_attr->control_progress", "", progressModels, func(h *ofi.Hints, v uint64) { h.ControlProgress = int32(v) }},
	{"domain_attr->resource_mgmt", "rm", resourceModels, func(h *ofi.Hints, v uint64) { h.Resources = int32(v) }},
	{"domain_attr->av_type", "av", vectorTypes, func(h *ofi.Hints, v uint64) { h.Addressing = int32(v) }},
	{"domain_attr->mr_key_size", "", nil, func(h *ofi.Hints, v uint64) { h.KeySize = v }},
	{"domain_attr->cq_data_size", "", nil, func(h *ofi.Hints, v uint64) { h.CQData = v }},
	{"domain_attr->caps", "", capabilities, func(h *ofi.Hints, v uint64) { h.DomainCaps |= v }},
	{"domain_attr->mode", "", modes, func(h *ofi.Hints, v uint64) { h.DomainMode |= v }},
	{"tx_attr->caps", "", capabilities, func(h *ofi.Hints, v uint64) { h.Tx.Caps |= v }},
	{"tx_attr->mode", "", modes, func(h *ofi.Hints, v uint64) { h.Tx.Mode |= v }},
	{"tx_attr->op_flags", "", operationFlags, func(h *ofi.Hints, v uint64) { h.Tx.Flags |= v }},
	{"tx_attr->msg_order", "order", orders, func(h *ofi.Hints, v uint64) { h.Tx.Order |= v }},
	{"tx_attr->comp_order", "", orders, func(h *ofi.Hints, v uint64) { h.Tx.CompletionOrder |= v }},
	{"tx_attr->inject_size", "inject", nil, func(h *ofi.Hints, v uint64) { h.MaxInject = v }},
	{"tx_attr->size", "", nil, func(h *ofi.Hints, v uint64) { h.Tx.Size = v }},
	{"tx_attr->iov_limit", "", nil, func(h *ofi.Hints, v uint64) { h.Tx.Vectors = v }},
	{"tx_attr->rma_iov_limit", "", nil, func(h *ofi.Hints, v uint64) { h.RemoteVectors = v }},
	{"rx_attr->caps", "", capabilities, func(h *ofi.Hints, v uint64) { h.Rx.Caps |= v }},
	{"rx_attr->mode", "", modes, func(h *ofi.Hints, v uint64) { h.Rx.Mode |= v }},
	{"rx_attr->op_flags", "", operationFlags, func(h *ofi.Hints, v uint64) { h.Rx.Flags |= v }},
	{"rx_attr->msg_order", "", orders, func(h *ofi.Hints, v uint64) { h.Rx.Order |= v }},
	{"rx_attr->comp_order", "", orders, func(h *ofi.Hints, v uint64) { h.Rx.CompletionOrder |= v }},
	{"rx_attr->size", "", nil, func(h *ofi.Hints, v uint64) { h.Rx.Size = v }},
	{"rx_attr->iov_limit", "", nil, func(h *ofi.Hints, v uint64) { h.Rx.Vectors = v }},
	api,
}

func (f *field) byName() bool { return f.add == nil }

func (f *field) hasBits() bool { return f.constants != nil && f.constants.bits }

// spellings returns the names that a user may give the field, if any.
func (f *field) spellings() []string {
	if f == layer || f == xrc {
		return nil
	}
	all := []string{f.path}
	parent, member, nested := strings.Cut(f.path, "->")
	if nested {
		all = append(all, member)
	}
	if f.short != "" {
		all = append(all, f.short, parent+"->"+f.short) // as domain_attr->progress, since 2.0
	}
	return all
}

func fieldNamed(path string) *field {
	if i := slices.IndexFunc(fields, func(f *field) bool { return slices.Contains(f.spellings(), path) }); i >= 0 {
		return fields[i]
	}
	return nil
}

// fieldsWith returns the fields to which a constant may belong. If the word is a full name, there is only one.
func fieldsWith(word string) (found []*field) {
	for _, f := range fields {
		if _, ok := f.constants.value(word, false); ok {
			return []*field{f}
		}
		if _, ok := f.constants.value(word, true); ok && !slices.ContainsFunc(found, func(g *field) bool { return g.constants == f.constants }) {
			found = append(found, f)
		}
	}
	return found
}
