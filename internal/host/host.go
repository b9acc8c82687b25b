// Package host reads facts about the machine from /proc and /sys: its identity, its limits, and its adapters and disks.
package host

import (
	"errors"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"syscall"
)

// A Machine is a root file system with /proc and /sys in it.
type Machine struct{ fs.FS }

// This is the machine that the program runs on.
var This = Machine{os.DirFS("/")}

// Text returns a file's text without the blanks around it, or "" if it has none to give.
func (m Machine) Text(name string) string {
	text, _ := m.read(name)
	return text
}

// read is Text that fails if a file is there and cannot be read now, as when descriptors have run out.
func (m Machine) read(name string) (string, error) {
	// Without the file system's own ReadFile the first read is of one byte, and a sysctl answers no second.
	b, err := fs.ReadFile(m.FS, strings.TrimPrefix(name, "/"))
	if absent(err) {
		err = nil
	}
	return strings.TrimSpace(string(b)), err
}

// absent reports whether an error says that the process has no such file to read.
func absent(err error) bool {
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
