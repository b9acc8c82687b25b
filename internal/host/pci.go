package host

import (
	"encoding/binary"
	"io/fs"
	"path"
)

// Driver returns the name of the driver that is bound to the device with a folder in sysfs, or "".
func (m Machine) Driver(dir string) string {
	if driver, err := fs.ReadLink(m.FS, dir+"/driver"); err == nil {
		return path.Base(driver)
	}
	return ""
}

// Redirects reports whether a PCI function is a switch's port whose ACS sends peer-to-peer
// requests up to the root complex. Only root may read that far into its configuration.
func (m Machine) Redirects(dir string) bool {
	const acs, redirect, express, downstream = 0x000d, 1 << 2, 0x10, 6
	if m.Text(dir+"/class") != "0x060400" {
		return false
	}
	config, _ := fs.ReadFile(m.FS, dir+"/config")
	if len(config) < 4096 {
		return false
	}
	onSwitch := false
	for at, n := int(config[0x34]), 0; at != 0 && n < 48; at, n = int(config[at+1]), n+1 {
		onSwitch = onSwitch || config[at] == express && config[at+2]>>4 == downstream
	}
	for at, n := 0x100, 0; at >= 0x100 && at+8 <= len(config) && n < 480 && onSwitch; n++ {
		header := binary.LittleEndian.Uint32(config[at:])
		if header&0xffff == acs {
			return config[at+6]&redirect != 0
		}
		at = int(header >> 20)
	}
	return false
}
