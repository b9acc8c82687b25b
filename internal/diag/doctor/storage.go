package doctor

import (
	"cmp"
	"slices"
	"strings"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// GPUDirect Storage, and what a given file is good for.

// notDirect is cuFile failing, or going round by host memory.
func (c *patient) notDirect() facts.Quote {
	return when(c.saw(facts.UsesCuFile), c.sign(facts.HandleRefused, facts.CompatMode, facts.IOError, facts.Slow))
}

// forCuFile is the weight of what would keep cuFile from a file. On a machine that has no cuFile it is only an answer.
func (c *patient) forCuFile(w weight) weight {
	if c.saw(facts.Snapshot) && !c.saw(facts.UsesCuFile) {
		return noted
	}
	return w
}

func compatForced(c *patient) verdict {
	return given(present, cmp.Or(c.setting(facts.ForceCompat, "true"), c.sign(facts.CompatForced))).explaining(c.notDirect())
}

func p2pdmaOverFabrics(c *patient) verdict {
	return given(suspect, cmp.Or(c.setting(facts.P2PDMA, "true"), c.sign(facts.P2PDMAInUse)), c.sign(facts.OnNVMeOF)).explaining(c.sign(facts.IOError))
}

func (c *patient) nvidiaFS() facts.Quote {
	return cmp.Or(c.loaded("nvidia_fs"), c.sign(facts.NvidiaFSLoaded))
}

func nvidiaFSMissing(c *patient) verdict {
	if c.saw(facts.P2PDMAInUse) {
		return verdict{}
	}
	absent := when(c.nvidiaFS() == "", cmp.Or(c.sign(facts.NoNvidiaFSVersion), when(c.saw(facts.UsesCuFile) || c.saw(facts.Snapshot) && c.Settings[facts.File].Shown(), c.lacks(facts.Modules, "nvidia_fs"))))
	w := present
	if c.saw(facts.Snapshot) || c.setting(facts.P2PDMA, "true") != "" { // CUDA brings cuFile along, wanted or not.
		w = c.forCuFile(suspect)
	}
	// A log goes back to before the module was loaded.
	return strongest(given(suspect, c.sign(facts.NoNvidiaFS)).explaining(when(c.nvidiaFS() == "", c.sign(facts.NoNvidiaFS))), given(w, absent).explaining(c.notDirect()))
}

func nvmeUnregistered(c *patient) verdict {
	unsupported := when(!c.saw(facts.P2PDMAInUse), c.setting(facts.GDSNVMe, "unsupported"))
	// It matters only to a file on local NVMe.
	elsewhere := c.saw(facts.Succeeded) || c.mountOf().Quote != "" && !strings.HasPrefix(c.mountOf().Source, "/dev/nvme")
	return strongest(
		given(proven, c.sign(facts.NVMeUnregistered)),
		given(c.forCuFile(present), c.nvidiaFS(), cmp.Or(unsupported, c.sign(facts.NoNVFSHooks)), when(!elsewhere, c.sign(facts.OnNVMe))).explaining(c.notDirect()),
		given(suspect, when(!elsewhere && !c.saw(facts.OtherStorageSupported), unsupported), cmp.Or(c.nvidiaFS(), when(!c.saw(facts.NoNvidiaFSVersion), unsupported))),
	)
}

func journalUnordered(c *patient) verdict {
	unordered := func(m facts.Mount) bool {
		return m.Type == "ext4" && m.Options != nil && !slices.Contains(m.Options, "data=ordered")
	}
	m := c.mounted(func(m facts.Mount) bool {
		return unordered(m) && (m.Quote == c.mountOf().Quote || strings.HasPrefix(m.Source, "/dev/nvme") && m.Point != "/" && !strings.HasPrefix(m.Point, "/boot"))
	})
	var v verdict
	if c.saw(facts.Snapshot) {
		v = given(c.forCuFile(suspect), when(unsupportedFileSystem(c).weight == nothing, m.Quote))
	} else if c.saw(facts.UsesCuFile) && !c.saw(facts.Succeeded) {
		v = strongest(given(likely, m.Quote, c.sign(facts.HandleRefused)), given(suspect, m.Quote))
	}
	v = strongest(given(proven, c.sign(facts.JournalUnknown), cmp.Or(m.Quote, c.sign(facts.JournalUnknown))), v)
	if m.Point == "/" {
		return v // That one cannot be unmounted.
	}
	return v.with("FOLDER", m.Point).with("DISK", m.Source)
}

var directSystems = []string{"ext4", "xfs", "nfs", "nfs4", "lustre", "gpfs", "beegfs", "wekafs"}

func unsupportedFileSystem(c *patient) verdict {
	m := c.mountOf()
	odd := when(!slices.Contains(directSystems, m.Type) || strings.HasPrefix(m.Source, "/dev/") && !strings.HasPrefix(m.Source, "/dev/nvme") && !strings.HasPrefix(m.Source, "/dev/md"), m.Quote)
	if c.saw(facts.Snapshot) {
		return given(c.forCuFile(suspect), cmp.Or(odd, c.sign(facts.NoDirectIO)))
	}
	refused := c.sign(facts.HandleRefused)
	return strongest(
		given(proven, when(c.saw(facts.UsesCuFile), c.sign(facts.VolumeUnknown))),
		given(proven, odd, c.notDirect()),
		given(likely, refused, cmp.Or(c.sign(facts.OnOddFileSystem), when(strings.Contains(string(refused), "volume attributes"), refused))),
	)
}

// aboutFile answers, for a file that the doctor was given, what the findings have not ruled out.
func (c *patient) aboutFile(found []Finding) (notes []Finding) {
	if !c.Settings[facts.Persist].Shown() {
		return nil
	}
	answer := func(id, summary string, evidence facts.Quote) {
		if evidence != "" {
			notes = append(notes, Finding{ID: id, Severity: severities[noted], Summary: summary, Evidence: quoted(evidence), Fix: "none is needed"})
		}
	}
	answer("file-registers", "An adapter can register the file, for reading at least", c.sign(facts.FileRegisters))
	answer("file-not-tried", "No adapter here can try the file; Yonder serves it through its engine", when(!c.saw(facts.FileRegisters) && c.failed(facts.Register) == "", c.Settings[facts.File].Quote))
	answer("file-persists", "The file can be persisted", when(c.Settings[facts.Persist].Is != "none", c.Settings[facts.Persist].Quote))
	answer("file-suits-gds", "Nothing here keeps GPUDirect Storage from the file",
		when(!slices.ContainsFunc(found, func(f Finding) bool { return strings.HasPrefix(f.ID, "gds-") }), c.mountOf().Quote))
	return notes
}
