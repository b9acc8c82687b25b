package fabric

import (
	"net/netip"
	"slices"

	"github.com/yonder-rdma/yonder/internal/diag"
	"github.com/yonder-rdma/yonder/internal/engine/progress"
	"github.com/yonder-rdma/yonder/internal/transport"
)

// A Provider is one way to use the hardware that calls for libfabric.
type Provider struct {
	Name    string   `json:"name"`
	Version string   `json:"version"` // the library's
	Devices []string `json:"devices"`
	Native  string   `json:"native"` // classes of operation
	// Refusals say why the others are not, or why a device is left out.
	Refusals []diag.Finding `json:"refusals"`
}

// Survey opens each provider of this host's hardware, and says why any cannot
// be opened. It sends nothing, and loads nothing on a host that has no such hardware.
func Survey(devices []transport.Choice) (providers []Provider, refusals []diag.Finding) {
	n := newNode(&transport.Node{Workers: progress.NewPool(0), Devices: devices})
	defer n.Workers.Close()
	defer n.close()
	if n.providers == nil {
		return nil, nil
	}
	choices, err := n.choose(netip.Addr{})
	if err != nil {
		return nil, []diag.Finding{diag.Of(err)}
	}
	for _, c := range choices {
		f, err := n.fabric(c)
		if err != nil {
			refusals = append(refusals, diag.Of(err))
			continue
		}
		p := Provider{Name: c.name, Version: c.library.Version(), Native: f.offer.Native.String(), Refusals: slices.Clone(f.unusable)}
		for _, r := range f.rails {
			p.Devices = append(p.Devices, deviceOf(r.info.Domain))
		}
		for _, class := range allClasses {
			if refusal, refused := f.offer.Refusals[class]; refused && !slices.Contains(p.Refusals, refusal) {
				p.Refusals = append(p.Refusals, refusal)
			}
		}
		providers = append(providers, p)
	}
	return providers, refusals
}
