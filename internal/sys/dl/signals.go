package dl

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// signalLimit is one more than the highest signal's number.
const signalLimit = 65

// A disposition is the kernel's struct sigaction.
type disposition struct {
	handler uintptr // or 0 for the default, or 1 to ignore
	_       [3]uint64
}

func sigaction(signal int, next *disposition) (old disposition) {
	_, _, _ = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(signal), uintptr(unsafe.Pointer(next)), uintptr(unsafe.Pointer(&old)), 8, 0, 0)
	return old
}

func dispositions() (all [signalLimit]disposition) {
	for signal := 1; signal < signalLimit; signal++ {
		all[signal] = sigaction(signal, nil)
	}
	return all
}

// restoreHandlers undoes what the library has done to the handlers since the snapshot before.
func (g *Guard) restoreHandlers(before *[signalLimit]disposition) {
	for signal, now := range dispositions() {
		stale := g.displaced[signal]
		switch {
		case now.handler == before[signal].handler:
		case stale != nil && now.handler == stale.handler:
			sigaction(signal, &before[signal])
		case now.handler > 1 && now.handler != before[unix.SIGURG].handler && g.owns(now.handler): // SIGURG has Go's handler.
			sigaction(signal, &before[signal])
			g.displaced[signal] = new(before[signal])
			g.setsHandlers.Store(true)
		}
	}
}

// owns reports whether the code at an address is the library's. Without /proc, it assumes so.
func (g *Guard) owns(address uintptr) bool {
	mappings := codeMappings()
	i := slices.IndexFunc(mappings, func(m mapping) bool { return m.start <= address && address < m.end })
	if i < 0 {
		return len(mappings) == 0
	}
	name := filepath.Base(mappings[i].file)
	return g.loaded[mappings[i].file] || slices.ContainsFunc(g.Files, func(part string) bool { return strings.Contains(name, part) })
}

// adopt records the files that a call has newly mapped as part of the library.
func (g *Guard) adopt(before, after []mapping) {
	if g.loaded == nil {
		g.loaded = map[string]bool{}
	}
	for _, m := range after {
		if !slices.ContainsFunc(before, func(old mapping) bool { return old.file == m.file }) {
			g.loaded[m.file] = true
		}
	}
}

// A mapping is a file's code in this process.
type mapping struct {
	start, end uintptr
	file       string
}

func codeMappings() (mappings []mapping) {
	text, _ := os.ReadFile("/proc/self/maps")
	for line := range strings.Lines(string(text)) {
		head, path, isFile := strings.Cut(line, " /")
		if !isFile || !strings.Contains(head, "xp ") {
			continue
		}
		m := mapping{file: "/" + strings.TrimSuffix(path, "\n")}
		if _, err := fmt.Sscanf(head, "%x-%x", &m.start, &m.end); err == nil {
			mappings = append(mappings, m)
		}
	}
	return mappings
}
