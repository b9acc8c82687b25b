// Package host reads facts about the machine from /proc and /sys: its identity, its limits, and its adapters and disks.
package host

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"syscall"
)

// A Machine is a root file system with /proc and /sys in it.
type Machine struct{ fs.FS }

// This is the machine that the program runs on.
var This = Machine{os.DirFS("/")}

// Text returns a file's text without the blanks around it, or "" if the file cannot be read.
func (m Machine) Text(name string) string {
	text, _ := m.read(name)
	return text
}

// read is like Text, but fails if the file exists and cannot be read just now, as when descriptors have run out.
func (m Machine) read(name string) (string, error) {
	// Pass m.FS and not m, which hides the file system's own ReadFile. The generic one starts
	// with a read of one byte, and a sysctl file gives nothing to a second read.
	b, err := fs.ReadFile(m.FS, strings.TrimPrefix(name, "/"))
	if isAbsent(err) {
		err = nil
	}
	return strings.TrimSpace(string(b)), err
}

// isAbsent reports whether an error says that the file does not exist, or is hidden from this process.
func isAbsent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrInvalid) || errors.Is(err, syscall.ENOTDIR)
}

func (m Machine) number(name string) (int64, bool) {
	n, err := strconv.ParseInt(m.Text(name), 10, 64)
	return n, err == nil
}

// field returns the number after key in a table such as /proc/meminfo.
func field(table, key string) (int64, bool) {
	for line := range strings.Lines(table) {
		if f := strings.Fields(line); len(f) >= 2 && f[0] == key {
			n, err := strconv.ParseInt(f[1], 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}

func (m Machine) list(dir string) (names []string) {
	entries, _ := fs.ReadDir(m.FS, dir)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

// follow returns the path that a relative link leads to, or name itself if that is no link.
func (m Machine) follow(name string) string {
	if target, err := fs.ReadLink(m.FS, name); err == nil {
		return path.Join(path.Dir(name), target)
	}
	return name
}
