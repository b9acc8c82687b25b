package host

import (
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/yonder-rdma/yonder/internal/test/assert"
)

func TestDevicesAreKnownByTheirRegions(t *testing.T) {
	const bus = "sys/devices/ACPI0012:00/ndbus0/"
	m := files(
		bus+"region0/devtype", "nd_pmem\n", bus+"region0/persistence_domain", "cpu_cache\n", bus+"region0/deep_flush", "0\n",
		bus+"region0/pfn0.1/devtype", "nd_pfn\n",
		bus+"region1/devtype", "nd_pmem\n", bus+"region1/persistence_domain", "\n", bus+"region1/deep_flush", "1\n",
		bus+"region1/dax1.1/dax1.0/size", "4294967296\n", bus+"region1/dax1.1/dax_region/align", "1073741824\n",
		bus+"region2/devtype", "nd_volatile\n",
		"sys/devices/hmem.0/dax3.0/size", "4194304\n", "sys/devices/hmem.0/dax3.0/align", "2097152\n",
	)
	tree := m.FS.(fstest.MapFS)
	tree[bus+"region1/dax1.1/dax1.0/subsystem"] = link("../../../../../../bus/dax")
	tree["sys/devices/hmem.0/dax3.0/subsystem"] = link("../../../bus/dax")
	for _, c := range []struct {
		kind, dir string
		want      Device
	}{
		{"block", bus + "region0/pfn0.1/block/pmem0/pmem0p1", Device{Name: "pmem0p1", Domain: CPUCache, DeepFlush: "/" + bus + "region0/deep_flush"}},
		{"block", bus + "region2/namespace2.0/block/pmem2", Device{Name: "pmem2", Volatile: true}},
		{"block", "sys/devices/virtual/block/zram0", Device{Name: "zram0", Volatile: true}},
		{"block", "sys/devices/virtual/block/dm-0", Device{Name: "dm-0"}},
		{"char", bus + "region1/dax1.1/dax1.0", Device{Name: "dax1.0", DAX: true, Size: 4 << 30, Align: 1 << 30, DeepFlush: "/" + bus + "region1/deep_flush", Queued: true}},
		{"char", "sys/devices/hmem.0/dax3.0", Device{Name: "dax3.0", DAX: true, Size: 4 << 20, Align: 2 << 20, Volatile: true}},
		{"char", "sys/devices/virtual/mem/null", Device{Name: "null", Volatile: true}},
	} {
		tree["sys/dev/"+c.kind+"/259:300"] = link("../../../" + c.dir)
		describe := m.BlockDevice
		if c.kind == "char" {
			describe = m.CharDevice
		}
		assert.Equal(t, c.dir, describe(unix.Mkdev(259, 300)), c.want)
	}
}
