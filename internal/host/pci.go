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

// Redirects reports whether a PCI function is a switch's downstream port whose ACS sends peer-to-peer
// requests up to the root complex. Only root may read that far into the configuration space.
func (m Machine) Redirects(dir string) bool {
	const pciBridge = "0x060400"
	if m.Text(dir+"/class") != pciBridge {
		return false
	}
	config, _ := fs.ReadFile(m.FS, dir+"/config")
	return len(config) >= 4096 && isDownstreamPort(config) && acsRedirects(config)
}

// isDownstreamPort searches the list of capabilities. The list may loop, so the search has a limit.
func isDownstreamPort(config []byte) bool {
	const express, downstream = 0x10, 6
	at := int(config[0x34])
	for n := 0; n < 48 && at != 0; n++ {
		if config[at] == express && config[at+2]>>4 == downstream {
			return true
		}
		at = int(config[at+1])
	}
	return false
}

// acsRedirects searches the list of extended capabilities in the same way.
func acsRedirects(config []byte) bool {
	const acs, requestRedirect = 0x000d, 1 << 2
	at := 0x100
	for n := 0; n < 480 && at >= 0x100 && at+8 <= len(config); n++ {
		header := binary.LittleEndian.Uint32(config[at:])
		if header&0xffff == acs {
			return config[at+6]&requestRedirect != 0
		}
		at = int(header >> 20)
	}
	return false
}
