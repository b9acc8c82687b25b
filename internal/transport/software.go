package transport

import (
	"cmp"
	"context"
	"slices"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/host"
	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// A software RDMA device and libfabric's socket providers send data over an ordinary network, as TCP does, and cannot
// encrypt it. So they are used only if both ends have named them, or both set Plaintext.

// A Software is an end's part in the choice of such a path.
type Software struct {
	// What describes the end's software device or provider. It is empty if the end has only adapters.
	What string `json:"what,omitempty"`
	// Named says that the user has named the device, or the provider.
	Named bool `json:"named,omitempty"`
}

// A consent is what an end tells the other of its Software.
type consent struct {
	Software
	// Listed says that the transport is among those that the user has listed.
	Listed   bool          `json:"listed,omitempty"`
	Host     string        `json:"host"`
	Identity host.Identity `json:"identity"`
}

// AllowSoftware runs at both ends at once, and returns at both why neither may use software in a transport, or nil.
//
// A list of transports that has this one but not tcp counts as naming the software, since the user then wants nothing else.
// A list that also has tcp permits only real adapters, unless both ends are in one network namespace.
func (n *Node) AllowSoftware(ctx context.Context, m Negotiation, transport string, software Software) (*diag.Finding, error) {
	mine := consent{software, slices.Contains(n.Listed, transport), host.This.Name(), host.This.Identity()}
	mine.Named = mine.Named || mine.Listed && !slices.Contains(n.Listed, "tcp")
	theirs, err := Swap(ctx, m, mine)
	if err != nil || m.Plaintext() || mine.What == "" && theirs.What == "" {
		return nil, err
	}
	together := mine.Identity == theirs.Identity && mine.Identity.Known()
	agrees := func(c consent) bool { return c.Named || c.Listed && together }
	var who string
	switch {
	case agrees(mine) && agrees(theirs):
		return nil, nil
	case agrees(mine):
		who = "the end on " + sanitize.Text(theirs.Host) + " has not"
	case agrees(theirs):
		who = "the end on " + mine.Host + " has not"
	default:
		who = "neither end has"
	}
	return &diag.Finding{
		ID:       diag.SoftwareNotEncrypted,
		Evidence: cmp.Or(mine.What, sanitize.Text(theirs.What)) + " would send data over an ordinary network in the clear, and " + who + " named it",
		Fix: "none is needed where TCP is allowed; on a trusted network, name it at both ends " +
			"(a device in Config.Devices or --device, a socket provider in Config.Provider or --provider), or set Plaintext at both",
	}, nil
}
