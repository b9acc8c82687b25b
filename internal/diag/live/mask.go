package live

import (
	"fmt"
	"net/netip"
)

// A mask replaces each real address by a made-up one of the same kind, and always by the same one.
type mask map[netip.Addr]netip.Addr

func (m mask) address(a netip.Addr) netip.Addr {
	if masked, ok := m[a]; ok {
		return masked
	}
	n := uint16(len(m) + 1)
	text := fmt.Sprintf("2001:db8::%x", n)
	switch {
	case a.Is4() && a.IsLinkLocalUnicast():
		text = fmt.Sprintf("169.254.%d.%d", n>>8, n&255)
	case a.Is4():
		text = fmt.Sprintf("198.18.%d.%d", n>>8, n&255)
	case a.IsLinkLocalUnicast():
		text = fmt.Sprintf("fe80::%x", n)
	}
	m[a] = netip.MustParseAddr(text)
	return m[a]
}

// gid masks a GID. One that holds an IPv4 address gets the same replacement as that address.
func (m mask) gid(text string) string {
	a, err := netip.ParseAddr(text)
	if err != nil || a.IsUnspecified() {
		return "::"
	}
	return netip.AddrFrom16(m.address(a.Unmap()).As16()).String()
}
