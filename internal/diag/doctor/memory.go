package doctor

import (
	"cmp"
	"slices"
	"strings"
	"syscall"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// Memory that cannot be pinned, shared or persisted.

// smallLimit is the highest of the limits that distributions and containers set by default.
const smallLimit = 64 << 20

// limit returns the limit on locked memory that counts: a process's own before a shell's, and then the lowest.
func (c *patient) limit() (l facts.Limit) {
	for _, other := range c.Limits {
		if l.Quote == "" || other.OfProcess && !l.OfProcess || other.OfProcess == l.OfProcess && other.Bytes < l.Bytes {
			l = other
		}
	}
	return l
}

// tight shows a limit that is a default, or less than was asked for.
func (c *patient) tight() facts.Quote {
	l := c.limit()
	return when(l.Bytes <= smallLimit || l.Bytes < c.Largest.Is, l.Quote)
}

// cannotPin is a call that has run out of memory to pin.
func (c *patient) cannotPin(errnos ...syscall.Errno) facts.Quote {
	return cmp.Or(c.failed(facts.CreateCQ, errnos...), c.failed(facts.Register, errnos...), c.failed(facts.CreateQP, errnos...))
}

func memlockLimit(c *patient) verdict {
	l, short := c.limit(), c.cannotPin(syscall.ENOMEM, syscall.EPERM)
	// A login shell's limit says little about a job's or a container's.
	open := l.Quote == "" || l.Bytes != facts.Unlimited || !l.OfProcess && c.saw(facts.InContainer, facts.UnderScheduler)
	idle := suspect
	if c.anywhere(hasDevice) != "" && !c.saw(facts.Succeeded) && (l.Bytes < 1<<20 || c.saw(facts.Snapshot)) {
		idle = present
	}
	return strongest(
		given(proven, c.tight(), cmp.Or(short, c.sign(facts.MemlockBlamed), when(!c.saw(facts.UsesGPUMemory), c.cannotPin(unsaid)))),
		given(likely, when(open, cmp.Or(c.sign(facts.MemlockBlamed), short))),
		given(likely, when(l.Bytes < 1<<20, c.tight()), cmp.Or(c.cannotPin(unsaid), c.sign(facts.NoMatchingProvider))),
		given(idle, when(l.Bytes <= smallLimit && (idle == present || c.saw(facts.OnRDMA) && !c.saw(facts.Snapshot, facts.Succeeded)), l.Quote)),
	)
}

// mountOf returns the mount that the program's file is on, if both are shown.
func (c *patient) mountOf() (m facts.Mount) {
	file := c.Settings[facts.File].Is
	for _, h := range c.Hosts {
		for _, other := range h.Mounts {
			if file != "" && strings.HasPrefix(file+"/", strings.TrimSuffix(other.Point, "/")+"/") && len(other.Point) >= len(m.Point) && (other.Options != nil || other.Point != m.Point) {
				m = other
			}
		}
	}
	return m
}

// mounted returns the file's mount if it is of a kind, or with no file known, any that is.
func (c *patient) mounted(is func(facts.Mount) bool) facts.Mount {
	mounts := c.host.Mounts
	if m := c.mountOf(); m.Quote != "" {
		mounts = []facts.Mount{m}
	}
	if i := slices.IndexFunc(mounts, is); i >= 0 {
		return mounts[i]
	}
	return facts.Mount{}
}

func withDAX(m facts.Mount) bool {
	return slices.Contains(m.Options, "dax") || slices.Contains(m.Options, "dax=always")
}

func fsdaxUnpinnable(c *patient) verdict {
	dax := cmp.Or(c.mounted(withDAX).Quote, when(c.mountOf().Options == nil, c.sign(facts.OnFSDAX)))
	if c.saw(facts.FileRegistersOnDemand) {
		return given(noted, dax, c.sign(facts.FileRegistersOnDemand))
	}
	v := strongest(
		given(proven, c.failed(facts.Register, syscall.EOPNOTSUPP), dax),
		given(likely, c.failed(facts.Register, syscall.EOPNOTSUPP), c.sign(facts.OnPersistentMemory)),
		given(likely, when(c.tight() == "", c.failed(facts.Register, unsaid, syscall.EFAULT)), dax),
	)
	for _, d := range c.host.Devices { // It says which half of the fix applies.
		if d.ODP.Shown() {
			v.evidence = append(v.evidence, facts.Quote(d.Name+map[bool]string{true: " has", false: " has no"}[d.ODP.Is]+" on-demand paging: ")+d.ODP.Quote)
		}
	}
	return v
}

func mappingUnpinnable(c *patient) (v verdict) {
	if c.saw(facts.Snapshot) { // Its trial only reads, so as to change nothing.
		m := c.mountOf()
		return given(noted, c.sign(facts.FileRegisters), when(!inMemory(m) && !withDAX(m), m.Quote))
	}
	for _, f := range c.Failures {
		for _, m := range c.host.Mappings {
			if f.Call == facts.Register && m.From <= f.Address && f.Address < m.To && (!m.Writable || m.Shared && !strings.HasPrefix(m.File, "/dev/") && !strings.HasPrefix(m.File, "/memfd") && !strings.HasPrefix(m.File, "/SYSV")) &&
				(f.Errno == syscall.EFAULT || c.tight() == "") {
				v = given(proven, f.Quote, m.Quote)
			}
		}
	}
	kind := cmp.Or(c.sign(facts.UsesReadOnlyMapping), when(!inMemory(c.mountOf()), c.sign(facts.UsesFileMapping)))
	return strongest(v,
		given(proven, c.failed(facts.Register, syscall.EFAULT), kind),
		given(likely, when(c.tight() == "", c.failed(facts.Register, unsaid, syscall.ENOMEM, syscall.EACCES)), kind),
		given(likely, when(!c.saw(facts.HasGPU), c.failed(facts.Register, syscall.EFAULT))))
}

func inMemory(m facts.Mount) bool {
	return slices.Contains([]string{"tmpfs", "ramfs", "hugetlbfs", "devtmpfs"}, m.Type)
}

func shmTooSmall(c *patient) verdict {
	shm := c.host.Shm
	cramped := when(shm.Size <= 64<<20 || shm.Free < shm.Size/20 || shm.Free < 32<<20, shm.Quote)
	roomy := c.anywhere(func(h *facts.Host) facts.Quote { return when(h.Shm.Free > 1<<30, h.Shm.Quote) })
	return strongest(
		given(proven, c.failed(facts.SharedMemory, syscall.ENOSPC)),
		given(suspect, cramped).explaining(cmp.Or(c.sign(facts.ShmExhausted, facts.BusError), c.failed(facts.SharedMemory))),
		given(likely, when(roomy == "" && c.failed(facts.SharedMemory, syscall.EACCES, syscall.EPERM, syscall.ENOENT) == "", c.sign(facts.ShmExhausted))),
		given(likely, c.sign(facts.BusError), when(roomy == "" && c.saw(facts.HasGPU, facts.OnRDMA), c.sign(facts.InContainer))),
	)
}

func ptraceDenied(c *patient) verdict {
	scope := c.Settings[facts.PtraceScope]
	return strongest(
		given(proven, cmp.Or(c.failed(facts.CrossMemory, syscall.EPERM), c.sign(facts.CMADenied))),
		given(likely, c.failed(facts.CrossMemory, unsaid), cmp.Or(when(scope.Is != "0", scope.Quote), c.sign(facts.InContainer))),
		given(noted, when(scope.Is >= "2", scope.Quote)),
	)
}

func daxAsRAM(c *patient) verdict {
	// It is often meant, above all for memory that never was persistent.
	return given(suspect, c.sign(facts.SystemRAM)).explaining(when(!c.saw(facts.Snapshot), c.sign(facts.LostOnReboot, facts.Failed))).with("DEVICE", c.Settings[facts.DAXDevice].Is)
}

func stopsInCache(c *patient) verdict {
	if c.saw(facts.Snapshot) {
		return given(noted, c.sign(facts.OnADR), device(c.host, func(d *facts.Device) bool { return !d.Software() }))
	}
	return given(likely, c.sign(facts.OnPersistentMemory), c.sign(facts.OnRDMA), when(c.failed(facts.Register) == "", c.sign(facts.NoMediaTraffic, facts.LostOnReboot, facts.DDIO)))
}

func volatileFile(c *patient) verdict {
	return given(noted, c.setting(facts.Persist, "none"), c.mountOf().Quote)
}
