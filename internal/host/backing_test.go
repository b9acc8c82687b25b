package host

import (
	"fmt"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestBackingLooksThroughEveryLayer(t *testing.T) {
	file := func(text string) *fstest.MapFile { return &fstest.MapFile{Data: []byte(text + "\n")} }
	const local, subsystem, virtual = "sys/devices/pci/nvme/nvme0", "sys/devices/virtual/nvme-subsystem/nvme-subsys1", "sys/devices/virtual/block"
	m := Machine{FS: fstest.MapFS{
		local + "/transport":                                   file("pcie"),
		local + "/nvme0n1/nvme0n1p2/partition":                 file("2"),
		subsystem + "/nvme1n1/size":                            file("8"),
		subsystem + "/nvme1":                                   link("../../nvme-fabrics/ctl/nvme1"),
		subsystem + "/nvme2":                                   link("../../nvme-fabrics/ctl/nvme2"),
		"sys/devices/virtual/nvme-fabrics/ctl/nvme1/transport": file("rdma"),
		"sys/devices/virtual/nvme-fabrics/ctl/nvme2/transport": file("tcp"),
		"sys/devices/pci/block/sda/size":                       file("8"),
		virtual + "/md0/md/level":                              file("raid0"),
		virtual + "/md0/slaves/nvme0n1p2":                      link("../../../../pci/nvme/nvme0/nvme0n1/nvme0n1p2"),
		virtual + "/md0/slaves/nvme1n1":                        link("../../../nvme-subsystem/nvme-subsys1/nvme1n1"),
		virtual + "/dm-0/slaves/md0":                           link("../../md0"),
		virtual + "/dm-0/slaves/sda":                           link("../../../../pci/block/sda"),
		"sys/dev/block/1:0":                                    link("../../devices/pci/nvme/nvme0/nvme0n1/nvme0n1p2"),
		"sys/dev/block/1:1":                                    link("../../devices/virtual/block/md0"),
		"sys/dev/block/1:2":                                    link("../../devices/virtual/block/dm-0"),
	}}
	for minor, want := range []string{
		`[] ["nvme0n1"] ["pcie"] false`,
		`["raid0"] ["nvme0n1" "nvme1n1"] ["pcie" "rdma" "tcp"] true`,
		`["dm" "raid0"] ["nvme0n1" "nvme1n1" "sda"] ["pcie" "rdma" "tcp" ""] true`,
	} {
		b := m.Backing(unix.Mkdev(1, uint32(minor)))
		assert.Equal(t, "the backing", fmt.Sprintf("%q %q %q %v", b.Layers, b.Disks, b.Transports, b.OverFabrics()), want)
	}
}
