package paste

import (
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// This file reads the tools that describe storage: mount, findmnt, df, nvme, ndctl, daxctl and gdscheck.

const fileSystems = `(ext[234]|xfs|btrfs|zfs|overlay|tmpfs|ramfs|hugetlbfs|f2fs|nfs4?|lustre|gpfs|beegfs|wekafs|virtiofs|fuse[\w.]*|ceph|cifs|ntfs3?|vfat|squashfs)`

var (
	mountRows = lazy(`^(?P<source>\S+) on (?P<point>/.*?) type (?P<type>\S+) \((?P<options>[^)]*)\)?` + // mount
		`|^(?P<source>\S+) (?P<point>/\S*) (?P<type>` + fileSystems + `) (?P<options>r[wo]\S*) \d \d` + // /proc/mounts
		`|^[|├└─` + "`" + ` -]*(?P<point>/\S*) (?P<source>\S+) (?P<type>` + fileSystems + `) (?P<options>r[wo]\S*)` + // findmnt
		`|^(?P<source>\S+) (?P<type>` + fileSystems + `) (?:\d\S* ){4}(?P<point>/\S*)`) // df -T
	spaceRow = lazy(`^\S+ (?:\w+ )?([\d.,]+[kmgt]?)i? [\d.,]+[kmgt]?i? ([\d.,]+[kmgt]?)i? \d+% /dev/shm\b`)
)

func (r *reader) readMount() {
	m := mountRows().FindStringSubmatch(r.joined)
	if m == nil {
		return
	}
	part := map[string]string{}
	for i, name := range mountRows().SubexpNames() {
		part[name] += m[i]
	}
	mount := facts.Mount{Source: part["source"], Point: part["point"], Type: part["type"], Quote: facts.NewQuote(m[0])}
	if part["options"] != "" {
		mount.Options = strings.Split(withoutSpaces(part["options"]), ",")
	}
	// If the user asked about one path, that is probably the program's file.
	c, _ := r.lastCommand("df", "findmnt")
	if paths := c.operands(); len(paths) == 1 && strings.HasPrefix(paths[0], "/") && mount.Point != "/dev/shm" && !r.Settings[facts.File].Shown() {
		r.Set(facts.File, paths[0])
	}
	r.AddMount(mount)
}

func storageRows() []pattern {
	return []pattern{
		{` on /|(?: ext[234]| xfs| btrfs| zfs|overlay|tmpfs|ramfs|hugetlbfs| f2fs| nfs| lustre| gpfs| beegfs| wekafs| virtiofs| fuse| ceph| cifs).*`, func(r *reader, _ match) { r.readMount() }},
		{`% /dev/shm`, func(r *reader, _ match) {
			if m := spaceRow().FindStringSubmatch(strings.ToLower(r.raw)); m != nil {
				r.AddShm(m[1], m[2])
			}
		}},
		{`nvme\d+ (?:rdma|tcp|fc) traddr=|"transport" ?: ?"(?:rdma|tcp|fc)"|^/dev/nvme\S+ .* linux `, records(facts.OnNVMeOF)},
		{`"(?:chardev|dev)" ?: ?"(dax[\d.]+)"`, func(r *reader, m match) { r.section = m.groups[1] }},
		{`"mode" ?: ?"(fsdax|memory|devdax|system-ram)"`, func(r *reader, m match) {
			switch m.groups[1] {
			case "fsdax", "memory":
				r.Note(facts.OnFSDAX, facts.OnPersistentMemory)
			case "devdax":
				r.Note(facts.OnPersistentMemory)
			default:
				r.Note(facts.SystemRAM)
				r.Set(facts.DAXDevice, r.section)
			}
		}},
		{`^gds release version`, func(r *reader, _ match) {
			r.section = "gdscheck"
			r.Note(facts.UsesCuFile)
		}},
		{`^(?:nvmeof|scsi|nvmesh|ddn exascaler|ibm spectrum scale|nfs|beegfs|wekafs|lustre) ?: (?:supported|nvfs)`, records(facts.OtherStorageSupported)},
		{`nvidia_fs version: ?\d`, records(facts.NvidiaFSLoaded)},
		{`^nvme( p2pdma)? ?: (unsupported|supported|compat$|nvfs|p2pdma)`, func(r *reader, m match) {
			works := m.groups[2] != "unsupported" && m.groups[2] != "compat"
			switch {
			case works && (m.groups[1] != "" || m.groups[2] == "p2pdma"):
				r.Note(facts.P2PDMAInUse)
			case works:
				r.Set(facts.GDSNVMe, "supported")
			case m.groups[1] == "":
				r.Set(facts.GDSNVMe, "unsupported")
			}
			r.Note(facts.UsesCuFile)
			// gdscheck's header would have given the version of nvidia_fs if it were loaded.
			if r.section == "gdscheck" && r.Observed[facts.NvidiaFSLoaded] == "" && !works {
				r.Note(facts.NoNvidiaFSVersion)
			}
		}},
	}
}
