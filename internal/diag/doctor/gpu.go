package doctor

import (
	"cmp"
	"slices"
	"syscall"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// Between a GPU and an adapter.

var peerModules = []string{"nvidia_peermem", "nv_peer_mem", "efa_nv_peermem"}

func (c *patient) peerMemory() facts.Quote {
	return cmp.Or(c.loaded(peerModules...), c.sign(facts.PeerMemoryLoaded))
}

func peerMemoryMissing(c *patient) verdict {
	if c.peerMemory() != "" {
		return verdict{}
	}
	refused, absent := c.failed(facts.Register, syscall.EFAULT, unsaid, syscall.EINVAL, syscall.EIO), c.lacks(facts.Modules, peerModules...)
	gpu, named := c.sign(facts.UsesGPUMemory), c.Settings[facts.PeerModule]
	return strongest(
		given(proven, refused, cmp.Or(gpu, when(c.failed(facts.Register, syscall.EFAULT) != "", c.sign(facts.HasGPU))), absent),
		given(likely, c.sign(facts.NoPeerMemory)).explaining(refused),
		given(likely, c.failed(facts.Register, syscall.EFAULT), cmp.Or(gpu, when(!c.saw(facts.UsesReadOnlyMapping, facts.UsesFileMapping), c.sign(facts.HasGPU)))),
		given(likely, when(c.tight() == "" && c.failed(facts.RegisterDMABuf) == "" && c.onEFA() == "", c.failed(facts.Register, unsaid)), gpu),
		// A host may well do without the module, so with no failed call it counts only if the text expects it.
		given(suspect, when(!c.saw(facts.Succeeded, facts.UsesDMABuf), named.Quote), c.lacks(facts.Modules, named.Is)),
		given(noted, c.host.Has(facts.Modules, "nvidia"), when(c.saw(facts.Snapshot), hasDevice(c.host)), absent),
	)
}

func noDMABuf(c *patient) verdict {
	return strongest(
		given(proven, cmp.Or(c.failed(facts.RegisterDMABuf, syscall.EOPNOTSUPP, syscall.EPROTONOSUPPORT), when(!c.saw(facts.Succeeded), c.sign(facts.NoDMABuf)))),
		given(proven, c.failed(facts.Register, syscall.EPROTONOSUPPORT, syscall.EOPNOTSUPP), c.sign(facts.UsesDMABuf)),
		given(likely, c.failed(facts.RegisterDMABuf, unsaid, syscall.EINVAL, syscall.ENOSYS)),
	)
}

func barExhausted(c *patient) verdict {
	var bar facts.Value[int64]
	for _, h := range c.Hosts {
		bar = cmp.Or(bar, h.BAR1)
	}
	refused := when(c.saw(facts.HasGPU) && c.lacks(facts.Modules, peerModules...) == "", cmp.Or(c.failed(facts.Register), c.failed(facts.RegisterDMABuf, syscall.ENOMEM), c.sign(facts.BufferRefused)))
	small := when(bar.Is <= 1<<30, bar.Quote)
	return strongest(
		given(proven, c.sign(facts.BARExceeded)),
		given(proven, refused, when(c.Largest.Is > bar.Is*3/4, c.Largest.Quote), bar.Quote),
		given(likely, refused, small, cmp.Or(c.sign(facts.BreaksWhenLarge), c.peerMemory(), when(c.Largest.Is == 0, small))),
		given(likely, cmp.Or(refused, c.sign(facts.Registers)), when(c.tight() == "" && c.lacks(facts.Modules, peerModules...) == "" && c.Largest.Is < 16<<30 && (small != "" || !bar.Shown()), c.sign(facts.UsesGPUMemory)), c.sign(facts.BreaksWhenLarge)),
	)
}

// stallsBetweenDevices is what a blocked peer-to-peer path looks like.
func (c *patient) stallsBetweenDevices() facts.Quote {
	return when(c.saw(facts.HasGPU), c.sign(facts.ProtectionError, facts.Hangs, facts.Slow))
}

func iommuBlocks(c *patient) verdict {
	fault := c.sign(facts.IOMMUFault)
	for _, h := range c.Hosts {
		if slices.ContainsFunc(h.PCI, func(f *facts.Function) bool {
			return f.Address == c.Settings[facts.Faulting].Is && f.Kind == facts.Other
		}) {
			fault = ""
		}
	}
	translates := when(!c.saw(facts.IOMMUPassesThrough), c.sign(facts.IOMMUTranslates))
	return strongest(
		given(proven, fault, c.sign(facts.HasGPU, facts.OnRDMA)),
		given(likely, translates, c.stallsBetweenDevices()),
		given(suspect, cmp.Or(fault, when(c.saw(facts.Snapshot) && c.saw(facts.HasGPU) && hasDevice(c.host) != "", translates))),
	)
}

func acsRedirects(c *patient) verdict {
	on, bridge := c.sign(facts.ACSReported), ""
	if i := slices.IndexFunc(c.host.PCI, func(f *facts.Function) bool { return f.Redirects != "" && (f.Kind == facts.Bridge || f.Kind == "") }); i >= 0 {
		on, bridge = c.host.PCI[i].Redirects, c.host.PCI[i].Address
	}
	return strongest(
		given(suspect, on, c.sign(facts.HasGPU)).explaining(c.stallsBetweenDevices()),
		given(likely, when(!c.saw(facts.ACSOff), c.sign(facts.ProtectionError)), c.sign(facts.UsesGPUMemory)),
	).with("BRIDGE", bridge)
}
