package host

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"
)

// A Backing is what lies under a block device.
type Backing struct {
	// Layers lists the virtual devices from the top down: "dm", or the level of a RAID.
	Layers []string
	// Disks are the devices at the bottom. Transports has the transport of each of their
	// NVMe controllers, and "" for each disk that is not NVMe.
	Disks, Transports []string
}

// OverFabrics reports whether any of the disks is NVMe over Fabrics.
func (b Backing) OverFabrics() bool {
	return slices.ContainsFunc(b.Transports, func(t string) bool { return t != "" && t != "pcie" })
}

// Backing describes the block device with a number. It looks through partitions, device mapper, RAID and NVMe multipath.
func (m Machine) Backing(number uint64) (b Backing) {
	m.descend(&b, m.deviceDir("block", number), 0)
	return b
}

// A Disk is a whole block device.
type Disk struct {
	Name   string   `json:"name"`
	Size   int64    `json:"size"`
	Layers []string `json:"layers,omitempty"`
	Disks  []string `json:"disks"`
	NVMe   []string `json:"nvme,omitempty"` // the transports of those Disks that are NVMe
}

// Disks lists the block devices, except empty and hidden ones, RAM disks and loop devices.
func (m Machine) Disks() []Disk {
	all := []Disk{}
	for _, name := range m.list("sys/block") {
		dir := m.follow("sys/block/" + name)
		sectors, _ := m.number(dir + "/size")
		if sectors == 0 || m.Text(dir+"/hidden") == "1" || ramDisk.MatchString(name) || strings.HasPrefix(name, "loop") {
			continue
		}
		var b Backing
		m.descend(&b, dir, 0)
		d := Disk{Name: name, Size: sectors * 512, Layers: b.Layers, Disks: b.Disks}
		for _, transport := range b.Transports {
			if transport != "" && !slices.Contains(d.NVMe, transport) {
				d.NVMe = append(d.NVMe, transport)
			}
		}
		all = append(all, d)
	}
	return all
}

// descend adds to b the layers and disks under the device in dir.
func (m Machine) descend(b *Backing, dir string, depth int) {
	if m.Text(dir+"/partition") != "" {
		dir = path.Dir(dir)
	}
	if slaves := m.list(dir + "/slaves"); slaves != nil && depth < 8 {
		b.Layers = append(b.Layers, cmp.Or(m.Text(dir+"/md/level"), "dm"))
		for _, slave := range slaves {
			m.descend(b, m.follow(dir+"/slaves/"+slave), depth+1)
		}
		return
	}
	b.Disks = append(b.Disks, path.Base(dir))
	// A namespace lies under its controller, or with multipath under a subsystem that has them all.
	files, _ := fs.Glob(m.FS, path.Dir(dir)+"/nvme*/transport")
	before := len(b.Transports)
	for _, file := range append(files, path.Dir(dir)+"/transport") {
		if transport := m.Text(file); transport != "" && strings.HasPrefix(path.Base(dir), "nvme") {
			b.Transports = append(b.Transports, transport)
		}
	}
	if len(b.Transports) == before {
		b.Transports = append(b.Transports, "")
	}
}
