package live

import (
	"fmt"
	"net/netip"
)

// A mask gives each address another of its kind, and the same one each time.
type mask map[netip.Addr]netip.Addr

func (m *mask) address(a netip.Addr) netip.Addr {
	if *m == nil {
		*m = mask{}
	}
	if n := len(*m) + 1; !(*m)[a].IsValid() {
		text := fmt.Sprintf("2001:db8::%x", n)
		switch {
		case a.Is4() && a.IsLinkLocalUnicast():
			text = fmt.Sprintf("169.254.%d.%d", n>>8&255, n&255)
		case a.Is4():
			text = fmt.Sprintf("198.18.%d.%d", n>>8&255, n&255)
		case a.IsLinkLocalUnicast():
			text = fmt.Sprintf("fe80::%x", n)
		}
		(*m)[a], _ = netip.ParseAddr(text)
	}
	return (*m)[a]
}

func (m *mask) gid(text string) string {
	a, err := netip.ParseAddr(text)
	if err != nil || a.IsUnspecified() {
		return "::"
	}
	return netip.AddrFrom16(m.address(a.Unmap()).As16()).String()
}
