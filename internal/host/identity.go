package host

import (
	"cmp"
	"io/fs"
	"strings"

	"github.com/yonder-rdma/yonder/internal/sanitize"
)

// Name returns the host's name. A finding may be read at either end, so it cannot say "this host".
func (m Machine) Name() string {
	return cmp.Or(sanitize.Text(strings.TrimPrefix(m.Text("/proc/sys/kernel/hostname"), "(none)")), "an unnamed host")
}

// Kernel tells this kernel from all others, and from itself after a restart.
func (m Machine) Kernel() string { return m.Text("/proc/sys/kernel/random/boot_id") }

// An Identity tells running kernels apart, and network namespaces within one.
// A part that the process cannot see is empty.
type Identity struct {
	Boot    string `json:"boot"`
	Network string `json:"network"`
}

// Known reports whether both parts could be read. Only then do equal identities prove one network namespace.
func (id Identity) Known() bool { return id.Boot != "" && id.Network != "" }

// Identity returns the identity of this process's surroundings.
func (m Machine) Identity() Identity {
	network, _ := fs.ReadLink(m.FS, "proc/self/ns/net")
	return Identity{m.Kernel(), network}
}
