package doctor

import (
	"cmp"
	"slices"
	"syscall"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// A patient is one host, and all that is known around it. Its methods return the line that shows what they ask, or "".
type patient struct {
	*facts.Facts
	host *facts.Host
}

// sign returns the first of the signs that was seen.
func (c *patient) sign(signs ...facts.Observation) facts.Quote {
	for _, s := range signs {
		if q := c.Observed[s]; q != "" {
			return q
		}
	}
	return ""
}

func (c *patient) saw(signs ...facts.Observation) bool { return c.sign(signs...) != "" }

// unsaid is the errno of a failure that came with none.
const unsaid = syscall.Errno(0)

// failure returns a failure of the call: with the first of the errnos that was seen, or with any if none are given.
// One that has no errno counts only if no other of the call has one, since it may follow from that.
func (c *patient) failure(call facts.Call, errnos ...syscall.Errno) facts.Failure {
	of := slices.DeleteFunc(slices.Clone(c.Failures), func(f facts.Failure) bool { return f.Call != call })
	if slices.ContainsFunc(of, func(f facts.Failure) bool { return f.Errno != unsaid }) {
		of = slices.DeleteFunc(of, func(f facts.Failure) bool { return f.Errno == unsaid })
	}
	for _, errno := range errnos {
		if i := slices.IndexFunc(of, func(f facts.Failure) bool { return f.Errno == errno }); i >= 0 {
			return of[i]
		}
	}
	if errnos == nil && len(of) > 0 {
		return of[0]
	}
	return facts.Failure{}
}

func (c *patient) failed(call facts.Call, errnos ...syscall.Errno) facts.Quote {
	return c.failure(call, errnos...).Quote
}

func (c *patient) setting(name facts.Setting, value string) facts.Quote {
	return when(c.Settings[name].Is == value, c.Settings[name].Quote)
}

// anywhere asks each host.
func (c *patient) anywhere(ask func(*facts.Host) facts.Quote) facts.Quote {
	for _, h := range c.Hosts {
		if q := ask(h); q != "" {
			return q
		}
	}
	return ""
}

func (c *patient) loaded(modules ...string) facts.Quote {
	return c.anywhere(func(h *facts.Host) facts.Quote { return h.Has(facts.Modules, modules...) })
}

// lacks is Host.Lacks in words.
func (c *patient) lacks(list facts.List, prefixes ...string) facts.Quote {
	q := c.host.Lacks(list, prefixes...)
	return when(q != "", q+facts.Quote(" -> no "+cmp.Or(prefixes[0], "entry")))
}

func device(h *facts.Host, is func(*facts.Device) bool) facts.Quote {
	if i := slices.IndexFunc(h.Devices, is); i >= 0 {
		return h.Devices[i].Quote
	}
	return ""
}

// hasDevice shows that the host's kernel has an RDMA device.
func hasDevice(h *facts.Host) facts.Quote {
	return cmp.Or(device(h, func(*facts.Device) bool { return true }), h.Has(facts.KernelRDMA, ""), h.Has(facts.KernelVerbs, "uverbs"), h.Has(facts.DeviceFiles, "uverbs"))
}

func adapter(h *facts.Host) *facts.Function {
	if i := slices.IndexFunc(h.PCI, func(f *facts.Function) bool { return f.Kind == facts.Adapter }); i >= 0 {
		return h.PCI[i]
	}
	return &facts.Function{}
}

func (c *patient) onEFA() facts.Quote {
	return cmp.Or(c.anywhere(func(h *facts.Host) facts.Quote { return device(h, (*facts.Device).EFA) }), c.sign(facts.OnEFA),
		when(c.saw(facts.OnRDMA) && c.efaGeneration() != unknownEFA, c.Settings[facts.Instance].Quote))
}

// seesNoDevice is a program that has found nothing to use.
func (c *patient) seesNoDevice() facts.Quote {
	return cmp.Or(c.sign(facts.NoDevices, facts.DeviceUnavailable, facts.NoUverbsABI), c.failed(facts.ListDevices), c.sign(facts.NoMatchingProvider))
}

// cannotConnect is a program that has not reached its peer.
func (c *patient) cannotConnect() facts.Quote {
	return cmp.Or(c.sign(facts.PortIsDown, facts.PortIsInit, facts.NoActivePort), c.failed(facts.ResolveAddress), c.failed(facts.ModifyQP), c.seesNoDevice(), c.sign(facts.RetryExceeded))
}

// undecided returns a note on what to paste next, if something has failed.
func (c *patient) undecided() Finding {
	const basics = "ibv_devinfo; ulimit -l; lsmod | grep -E 'ib_|rdma|nv'"
	for _, s := range []struct {
		symptom facts.Quote
		next    string
	}{
		{c.failed(facts.Register), "the errno, as `strace -f -e trace=ioctl` shows it; what kind of memory it is; " + basics},
		{c.sign(facts.TransferError), "from both hosts: ibv_devinfo -v; show_gids; ip addr"},
		{cmp.Or(c.failed(facts.ResolveAddress), c.failed(facts.ModifyQP)), "the command, and from both hosts: ibv_devinfo; show_gids; ip addr"},
		{c.sign(facts.NoMatchingProvider), "the same run with FI_LOG_LEVEL=info; fi_info; " + basics},
		{when(!c.saw(facts.Succeeded), c.seesNoDevice()), "lspci; ls /sys/class/infiniband /dev/infiniband; " + basics},
		{when(c.saw(facts.UsesCuFile), c.sign(facts.HandleRefused, facts.CompatMode, facts.IOError)), "cat cufile.log; gdscheck -p; findmnt -T FILE"},
		{when(!c.saw(facts.Succeeded), c.sign(facts.Failed, facts.Hangs, facts.Slow)), "the first error of a run with NCCL_DEBUG=INFO, UCX_LOG_LEVEL=info or FI_LOG_LEVEL=info; " + basics},
	} {
		if s.symptom != "" && !c.saw(facts.Snapshot) {
			return Finding{
				ID: "undecided", Severity: severities[noted], Summary: "The text shows trouble, but not its cause", Evidence: quoted(s.symptom),
				Fix: "run `yonder doctor` where the program runs, or paste more", Next: s.next,
			}
		}
	}
	return Finding{}
}
