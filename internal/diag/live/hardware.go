package live

import (
	"cmp"
	"net"
	"net/netip"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// The parts that lspci, ip and df would print.

func (s *snapshot) describePCI() {
	functions := s.glob("sys/bus/pci/devices/*")
	if functions == nil {
		return
	}
	s.command("lspci # only adapters and GPUs")
	for _, dir := range functions {
		class, vendor, device := s.Text(dir+"/class"), s.Text(dir+"/vendor"), s.Text(dir+"/device")
		driver := s.Driver(dir)
		switch network := strings.HasPrefix(class, "0x02"); {
		case network && vendor == "0x15b3":
			s.line("%s Network controller: Mellanox %s", path.Base(dir), map[bool]string{true: "ConnectX-3"}[driver == "mlx4_core"])
		case vendor == "0x1d0f" && strings.HasPrefix(device, "0xefa"):
			s.line("%s Network controller: Elastic Fabric Adapter", path.Base(dir))
		case strings.HasPrefix(class, "0x0208") || driver == "hfi1":
			s.line("%s Fabric controller: Omni-Path", path.Base(dir))
		case strings.HasPrefix(class, "0x0207"):
			s.line("%s Infiniband controller: Device %s:%s", path.Base(dir), vendor, device)
		case vendor == "0x10de" && strings.HasPrefix(class, "0x03"):
			s.line("%s 3D controller: NVIDIA", path.Base(dir))
		}
	}
	for _, dir := range functions {
		if s.Redirects(dir) {
			s.line("%s PCI bridge: a switch's port", path.Base(dir))
			s.line("ACSCtl: ReqRedir+")
		}
	}
}

func (s *snapshot) describeShm(dir string) {
	var shm unix.Statfs_t
	if unix.Statfs(dir, &shm) == nil && shm.Blocks > 0 {
		// In sixteenths, since what is free changes from one moment to the next.
		size := shm.Blocks * uint64(shm.Bsize) >> 10
		free := (shm.Bavail*16 + shm.Blocks/2) / shm.Blocks * size / 16
		s.command("df /dev/shm")
		s.line("tmpfs %d %d %d %d%% /dev/shm", size, size-free, free, (size-free)*100/max(size, 1))
	}
}

// describeInterfaces leaves out those that no RDMA port has, of which a host of containers has hundreds.
func (s *snapshot) describeInterfaces() {
	links, err := net.Interfaces()
	if described := s.String(); err == nil && s.glob("sys/class/infiniband/*") != nil {
		s.command("ip addr # of the RDMA ports")
		for _, l := range links {
			parent, _, _ := strings.Cut(l.Name, ".")
			infiniband := len(l.HardwareAddr) == 20
			if !infiniband && !strings.Contains(described, ":"+parent+"\n") && !strings.Contains(described, "/net/"+parent+"/") {
				continue
			}
			s.line("%d: %s: <%s> mtu %d", l.Index, l.Name, cmp.Or(strings.ToUpper(strings.ReplaceAll(l.Flags.String(), "|", ",")), "0"), l.MTU)
			if infiniband {
				s.line("link/infiniband")
			}
			addresses, _ := l.Addrs()
			for _, a := range addresses {
				if p, err := netip.ParsePrefix(a.String()); err == nil {
					s.line("%s %s/%d", map[bool]string{true: "inet", false: "inet6"}[p.Addr().Is4()], s.address(p.Addr()), p.Bits())
				}
			}
		}
	}
}
