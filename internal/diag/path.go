package diag

import (
	"fmt"
	"slices"

	"github.com/yonder-rdma/yonder/internal/access"
)

// A Rung says who does the work of an operation.
type Rung string

// The rungs, best first.
const (
	Direct   Rung = "direct"
	Native   Rung = "native"
	Emulated Rung = "emulated"
)

// String returns the rung's name.
func (r Rung) String() string { return string(r) }

// A Refusal is a better path that was not taken.
type Refusal struct {
	// Path is the transport, the rung or the method of Persist that was refused.
	Path string `json:"path"`
	Finding
}

// Error keeps the path, which the Finding's own would leave out of a log.
func (r Refusal) Error() string { return r.Path + " refused: " + r.Finding.Error() }

// A Path says how operations reach one remote region. The public yonder.Path has the same fields, and documents them.
type Path struct {
	Region    string    `json:"region"`
	Peer      string    `json:"peer"`
	Transport string    `json:"transport"`
	Device    string    `json:"device,omitempty"`
	Software  bool      `json:"software"`
	Encrypted bool      `json:"encrypted"`
	Read      Rung      `json:"read"`
	Write     Rung      `json:"write"`
	Atomic    Rung      `json:"atomic"`
	Copies    int       `json:"copies"`
	Stripes   int       `json:"stripes"`
	Medium    string    `json:"medium"`
	Domain    string    `json:"domain,omitempty"`
	Persist   string    `json:"persist"`
	GPU       string    `json:"gpu,omitempty"`
	LocalGPU  string    `json:"local_gpu,omitempty"`
	Storage   string    `json:"storage,omitempty"`
	Refusals  []Refusal `json:"refusals,omitempty"`
}

// Subject names a region at a peer, as errors and paths do.
func Subject(region, peer string) string {
	if region == "" {
		return "a region at " + peer
	}
	return fmt.Sprintf("%q at %s", region, peer)
}

// Raise puts some classes of operation on a rung.
func Raise(p *Path, a access.Set, to Rung) {
	for i, rung := range []*Rung{&p.Read, &p.Write, &p.Atomic} {
		if a&(access.Read<<i) != 0 {
			*rung = to
		}
	}
}

// Refuse adds a refusal to p, unless it has it.
func Refuse(p *Path, path string, f Finding) {
	if r := (Refusal{path, f}); !slices.Contains(p.Refusals, r) {
		p.Refusals = append(p.Refusals, r)
	}
}
