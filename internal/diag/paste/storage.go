package paste

import (
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// The tables of storage: mount, findmnt, df, nvme, ndctl, daxctl and gdscheck.

const fileSystems = `(ext[234]|xfs|btrfs|zfs|overlay|tmpfs|ramfs|hugetlbfs|f2fs|nfs4?|lustre|gpfs|beegfs|wekafs|virtiofs|fuse[\w.]*|ceph|cifs|ntfs3?|vfat|squashfs)`

var (
	mountRows = lazy(`^(?P<source>\S+) on (?P<point>/.*?) type (?P<type>\S+) \((?P<options>[^)]*)\)?` + // mount
		`|^(?P<source>\S+) (?P<point>/\S*) (?P<type>` + fileSystems + `) (?P<options>r[wo]\S*) \d \d` + // /proc/mounts
		`|^[|├└─` + "`" + ` -]*(?P<point>/\S*) (?P<source>\S+) (?P<type>` + fileSystems + `) (?P<options>r[wo]\S*)` + // findmnt
		`|^(?P<source>\S+) (?P<type>` + fileSystems + `) (?:\d\S* ){4}(?P<point>/\S*)`) // df -T
	spaceRow = lazy(`^\S+ (?:\w+ )?([\d.,]+[kmgt]?)i? [\d.,]+[kmgt]?i? ([\d.,]+[kmgt]?)i? \d+% /dev/shm\b`)
)

func (r *reader) readMount() {
	m := mountRows().FindStringSubmatch(r.long)
	if m == nil {
		return
	}
	part := map[string]string{}
	for i, name := range mountRows().SubexpNames() {
		part[name] += m[i]
	}
	mount := facts.Mount{Source: part["source"], Point: part["point"], Type: part["type"], Quote: quote(m[0])}
	if part["options"] != "" {
		mount.Options = strings.Split(squeeze(part["options"]), ",")
	}
	if c, _ := r.ran("df", "findmnt"); len(c.operands()) == 1 && strings.HasPrefix(c.operands()[0], "/") && mount.Point != "/dev/shm" && !r.Settings[facts.File].Shown() {
		r.set(facts.File, c.operands()[0])
	}
	if strings.HasPrefix(mount.Source, "/dev/nvme") {
		r.note(facts.OnNVMe)
	}
	facts.Add(&r.host.Mounts, mount)
}

func storageRows() []phrase {
	return []phrase{
		{` on /|(?: ext[234]| xfs| btrfs| zfs|overlay|tmpfs|ramfs|hugetlbfs| f2fs| nfs| lustre| gpfs| beegfs| wekafs| virtiofs| fuse| ceph| cifs).*`, func(r *reader, _ match) { r.readMount() }},
		{`% /dev/shm`, func(r *reader, _ match) {
			if m := spaceRow().FindStringSubmatch(strings.ToLower(r.raw)); m != nil {
				space := facts.Space{Size: size(m[1], 1024), Free: size(m[2], 1024), Quote: r.quote}
				if r.host.Shm.Quote == "" || space.Free < r.host.Shm.Free {
					r.host.Shm = space
				}
			}
		}},
		{`nvme\d+ (?:rdma|tcp|fc) traddr=|"transport" ?: ?"(?:rdma|tcp|fc)"|^/dev/nvme\S+ .* linux `, means(facts.OnNVMeOF)},
		{`"(?:chardev|dev)" ?: ?"(dax[\d.]+)"`, func(r *reader, m match) { r.section = m.groups[1] }},
		{`"mode" ?: ?"(fsdax|memory|devdax|system-ram)"`, func(r *reader, m match) {
			switch m.groups[1] {
			case "fsdax", "memory":
				r.note(facts.OnFSDAX, facts.OnPersistentMemory)
			case "devdax":
				r.note(facts.OnPersistentMemory)
			default:
				r.note(facts.SystemRAM)
				r.set(facts.DAXDevice, r.section)
			}
		}},
		{`^gds release version`, func(r *reader, _ match) { r.section = "gdscheck"; r.note(facts.UsesCuFile) }},
		{`^(?:nvmeof|scsi|nvmesh|ddn exascaler|ibm spectrum scale|nfs|beegfs|wekafs|lustre) ?: (?:supported|nvfs)`, means(facts.OtherStorageSupported)},
		{`nvidia_fs version: ?\d`, means(facts.NvidiaFSLoaded)},
		{`^nvme( p2pdma)? ?: (unsupported|supported|compat$|nvfs|p2pdma)`, func(r *reader, m match) {
			works := m.groups[2] != "unsupported" && m.groups[2] != "compat"
			if works && (m.groups[1] != "" || m.groups[2] == "p2pdma") {
				r.note(facts.P2PDMAInUse)
			} else if m.groups[1] == "" {
				r.set(facts.GDSNVMe, map[bool]string{true: "supported", false: "unsupported"}[works])
			}
			// Its head names the module's version if it is loaded.
			r.note(facts.UsesCuFile)
			if r.section == "gdscheck" && r.Signs[facts.NvidiaFSLoaded] == "" && !works {
				r.note(facts.NoNvidiaFSVersion)
			}
		}},
	}
}
