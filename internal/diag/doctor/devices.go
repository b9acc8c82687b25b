package doctor

import (
	"cmp"
	"strings"
	"syscall"

	"github.com/yonder-rdma/yonder/internal/diag/facts"
)

// The layers between a program and its adapter.

func noDevice(c *patient) verdict {
	if c.anywhere(hasDevice) != "" || c.anywhere(func(h *facts.Host) facts.Quote { return adapter(h).Quote }) != "" || c.saw(facts.Succeeded) {
		return verdict{}
	}
	listing := c.host.Covers(facts.Functions, "Infiniband controller: Mellanox Technologies ConnectX", "Ethernet controller: Amazon.com, Inc. Elastic Fabric Adapter (EFA)")
	listing = when(listing != "", listing+" -> no RDMA adapter")
	if c.saw(facts.Snapshot) {
		return given(noted, c.lacks(facts.KernelRDMA, ""))
	}
	symptom := c.seesNoDevice()
	return strongest(
		given(noted, listing, c.sign(facts.OnRDMA)).explaining(symptom),
		given(likely, symptom, when(withoutEFA(c.Settings[facts.Instance].Is), c.Settings[facts.Instance].Quote)),
		given(likely, symptom, when(c.loaded("mlx", "hfi1") == "" && !c.saw(facts.InContainer), c.lacks(facts.KernelRDMA, ""))),
	)
}

func moduleMissing(c *patient) verdict {
	h, card := c.host, adapter(c.host)
	missing := func(w weight, module string, quotes ...facts.Quote) verdict {
		return given(w, quotes...).with("MODULE", module)
	}
	works, symptom := h.Has(facts.VerbsDevices, "") != "", c.seesNoDevice()
	module, hardware := card.Module, card.Quote
	for _, core := range []string{"mlx5", "mlx4"} {
		if q := h.Has(facts.Modules, core+"_core"); q != "" {
			module, hardware = core+"_ib", q
		}
	}
	// Other makers' cards serve as plain Ethernet as often as not.
	idle := noted
	if module == "" || module == "efa" || module == "hfi1" || strings.HasPrefix(module, "mlx") {
		idle = present
	}
	verdicts := []verdict{
		missing(proven, c.Settings[facts.Missing].Is, when(!works, c.sign(facts.ModuleRefused))),
		missing(present, "ib_uverbs", h.Has(facts.KernelRDMA, ""), c.lacks(facts.KernelVerbs, "uverbs")).explaining(symptom),
	}
	if !works && h.Has(facts.KernelVerbs, "uverbs") == "" && h.Has(facts.DeviceFiles, "uverbs") == "" {
		verdicts = append(verdicts, missing(suspect, "ib_uverbs", cmp.Or(h.Has(facts.Modules, "ib_core"), hardware), c.lacks(facts.Modules, "ib_uverbs")).explaining(symptom))
	}
	if hasDevice(h) == "" && module != "" {
		verdicts = append(verdicts, missing(min(idle, suspect), module, hardware, c.lacks(facts.Modules, module)).explaining(when(idle == present || !c.saw(facts.Snapshot), symptom)))
	}
	if hasDevice(h) == "" && c.anywhere(hasDevice) == "" {
		verdicts = append(verdicts, missing(idle, module, hardware, c.lacks(facts.KernelRDMA, "")).explaining(when(!c.saw(facts.Snapshot), symptom)))
	}
	if !works && !(c.saw(facts.Snapshot) && hasDevice(h) == "") && !c.saw(facts.Succeeded) {
		w := likely
		if hardware != "" || hasDevice(h) != "" {
			w = proven
		}
		verdicts = append(verdicts, missing(w, "ib_uverbs", cmp.Or(c.failed(facts.ListDevices, syscall.ENOSYS), c.sign(facts.NoUverbsABI))))
	}
	// EFA has no use for rdma_cm.
	if cm := c.failed(facts.OpenCM); c.onEFA() == "" && h.Has(facts.KernelMisc, "rdma_cm") == "" && c.loaded("rdma_ucm") == "" {
		verdicts = append(verdicts,
			missing(present, "rdma_ucm", h.Has(facts.DeviceFiles, "uverbs"), when(c.saw(facts.Snapshot), c.lacks(facts.KernelMisc, "rdma_cm"))),
			missing(proven, "rdma_ucm", cm, cmp.Or(c.lacks(facts.Modules, "rdma_ucm"), when(h.Has(facts.DeviceFiles, "uverbs") != "" && !c.saw(facts.InContainer), c.lacks(facts.DeviceFiles, "rdma_cm")))),
			missing(likely, "rdma_ucm", c.sign(facts.NoCMDevice)),
			missing(likely, "rdma_ucm", when(!c.saw(facts.InContainer, facts.Succeeded) && h.Has(facts.DeviceFiles, "rdma_cm") == "", c.failed(facts.OpenCM, syscall.ENODEV, syscall.ENOENT, unsaid))))
	}
	return strongest(verdicts...)
}

func deviceFileMissing(c *patient) verdict {
	container, denied := c.sign(facts.InContainer), c.failed(facts.OpenDevice, syscall.EPERM, syscall.EACCES, syscall.ENOENT, unsaid)
	symptom := cmp.Or(denied, c.seesNoDevice())
	noFile := c.lacks(facts.DeviceFiles, "uverbs")
	if c.saw(facts.Succeeded) && !c.saw(facts.FellBackToSockets) {
		return verdict{}
	}
	hasFile := c.host.Has(facts.DeviceFiles, "uverbs") != ""
	onHost := c.anywhere(hasDevice)
	return strongest(
		given(present, c.host.Has(facts.KernelVerbs, "uverbs"), noFile).explaining(symptom),
		given(present, container, onHost, noFile).explaining(symptom),
		given(proven, container, denied),
		given(proven, c.failed(facts.OpenDevice, syscall.EPERM, syscall.EACCES)),
		given(proven, container, c.failed(facts.OpenCM), when(c.onEFA() == "" && c.lacks(facts.KernelMisc, "rdma_cm") == "", c.lacks(facts.DeviceFiles, "rdma_cm"))),
		given(likely, container, noFile, symptom),
		given(likely, when(!c.saw(facts.GivenDevices, facts.NoVerbsDriver, facts.NoVerbsLibrary) && !hasFile, container), cmp.Or(onHost, when(c.saw(facts.NotGivenDevices), c.sign(facts.OnEFA, facts.OnRoCE))), c.sign(facts.NoDevices, facts.DeviceUnavailable, facts.NoMatchingProvider)),
		given(likely, when(!c.saw(facts.GivenDevices) && !hasFile, c.sign(facts.NotGivenDevices)), c.sign(facts.WorksOutside), symptom),
		given(likely, container, when(!hasFile && !c.saw(facts.Succeeded), c.failed(facts.OpenCM))),
		given(likely, when(strings.Contains(string(denied), "open"), denied)),
	)
}

func providerMissing(c *patient) verdict {
	h, symptom := c.host, c.seesNoDevice()
	if h.Has(facts.VerbsDevices, "") != "" && symptom == "" && !c.saw(facts.Snapshot) || c.saw(facts.Succeeded) && !c.saw(facts.FellBackToSockets) {
		return verdict{}
	}
	// A plug-in that will not load matters only if it is the device's.
	unloadable, device := c.Settings[facts.Unloadable], cmp.Or(c.anywhere(hasDevice), adapter(h).Quote)
	var needed facts.Quote
	for name := range strings.FieldsSeq(unloadable.Is) {
		if strings.Contains(strings.ToLower(string(device+c.sign(facts.OnEFA)))+adapter(h).Module, name) || device == "" && strings.HasPrefix(name, "mlx") {
			needed = unloadable.Quote
		}
	}
	empty := cmp.Or(c.lacks(facts.VerbsDevices, ""), when(h.Has(facts.VerbsDevices, "") == "" && strings.Contains(string(c.sign(facts.NoDevices)), "No IB devices"), c.sign(facts.NoDevices)))
	return strongest(
		given(likely, c.sign(facts.NoVerbsDriver)).explaining(symptom),
		given(proven, needed, symptom),
		given(proven, h.Has(facts.DeviceFiles, "uverbs"), when(c.failed(facts.OpenDevice) == "" && !c.saw(facts.NoVerbsLibrary), empty)),
		given(present, c.sign(facts.NoVerbsLibrary), when(c.saw(facts.Snapshot), hasDevice(h))),
		given(likely, c.sign(facts.NoVerbsLibrary), when(!c.saw(facts.Snapshot), cmp.Or(device, c.sign(facts.OnRoCE, facts.OnEFA)))),
		given(suspect, unloadable.Quote, symptom),
		given(likely, needed),
	)
}

func softwareDevice(c *patient) verdict {
	hardware := c.anywhere(func(h *facts.Host) facts.Quote {
		return device(h, func(d *facts.Device) bool { return !d.Software() && d.Name != "" })
	})
	soft := cmp.Or(device(c.host, (*facts.Device).Software), c.sign(facts.OnSoftware))
	for _, w := range c.Wanted {
		if (&facts.Device{Name: w.Is}).Software() {
			soft, hardware = w.Quote, ""
		}
	}
	return strongest(given(suspect, when(hardware == "", soft), c.sign(facts.Slow)), given(noted, when(hardware == "", soft)))
}
