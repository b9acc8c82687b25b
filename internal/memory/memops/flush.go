package memops

import "unsafe"

// FlushCached writes the cache lines of b back to memory, whoever wrote them, and reports false if any faulted.
func FlushCached(b []byte) bool { return flushLines(b, lineSize, writeBack) }

func flushLines(b []byte, line int, how instruction) bool {
	if len(b) == 0 {
		return true
	}
	// Pointing before b is safe: a line never crosses a page, so its start is mapped if any of it is.
	head := int(uintptr(unsafe.Pointer(&b[0])) % uintptr(line))
	first := unsafe.Add(unsafe.Pointer(&b[0]), -head)
	count := (head + len(b) + line - 1) / line
	perCall := max(MaxCopy/line/4, 1)
	defer StoreFence()
	return Guard(func() {
		for done := 0; done < count; done += perCall {
			cleanLines(unsafe.Add(first, done*line), min(count-done, perCall), line, how)
		}
	})
}

// cleanLines applies an instruction to count lines, at least one. It cannot be preempted.
// Plain Go has nothing like it, so its test observes which pages it touches.
//
//go:noescape
func cleanLines(first unsafe.Pointer, count, line int, how instruction)

// StoreFence returns once earlier stores and write-backs have left this CPU.
func StoreFence()
