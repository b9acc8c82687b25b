package memops

// An instruction writes a line back. Each is faster than the one before, and rarer.
type instruction int

const (
	clflush    instruction = iota
	clflushopt             // several go on at once
	clwb                   // and the line may stay in the cache
)

var lineSize, writeBack = probeLines()

func probeLines() (size int, best instruction) {
	_, geometry := cpuid(1)
	if highest, _ := cpuid(0); highest >= 7 {
		switch _, features := cpuid(7); {
		case features&(1<<24) != 0:
			best = clwb
		case features&(1<<23) != 0:
			best = clflushopt
		}
	}
	if size = int(geometry>>8&0xff) * 8; size == 0 {
		size = 64
	}
	return size, best
}

func cpuid(leaf uint32) (eax, ebx uint32)
