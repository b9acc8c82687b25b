//go:build !static

package dl

import "github.com/ebitengine/purego"

func bind(library string, functions map[string]*Func) error {
	handle, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return err
	}
	for name, f := range functions {
		address, err := purego.Dlsym(handle, name)
		if err != nil {
			return err
		}
		*f = Func(address)
	}
	return nil
}

func call(f Func, args []uintptr) uintptr {
	result, _, _ := purego.SyscallN(uintptr(f), args...)
	return result
}
