package memops

// An instruction is a way to write a cache line back. Each is faster than the one before, and fewer CPUs have it.
type instruction int

const (
	clflush    instruction = iota
	clflushopt             // several lines can be on their way at once
	clwb                   // the line may also stay in the cache
)

var lineSize, writeBack = probeLines()

// probeLines returns the size of a cache line, and the best instruction that this CPU has.
func probeLines() (size int, best instruction) {
	_, geometry := cpuid(1)
	if highest, _ := cpuid(0); highest >= 7 {
		_, features := cpuid(7)
		switch {
		case features&(1<<24) != 0:
			best = clwb
		case features&(1<<23) != 0:
			best = clflushopt
		}
	}
	size = int(geometry>>8&0xff) * 8
	if size == 0 {
		size = 64
	}
	return size, best
}

func cpuid(leaf uint32) (eax, ebx uint32)
