package host

// FabricProviders returns the providers of libfabric's that the hardware here calls for, best first.
func (m Machine) FabricProviders() (providers []string) {
	drivers := map[string]bool{}
	for _, name := range m.list(adapters) {
		drivers[m.Adapter(name).Driver] = true
	}
	if drivers["efa"] {
		providers = append(providers, "efa")
	}
	if m.list("sys/class/cxi") != nil {
		providers = append(providers, "cxi")
	}
	if drivers["hfi1"] {
		providers = append(providers, "opx", "psm2")
	}
	return providers
}
