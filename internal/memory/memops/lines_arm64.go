package memops

import "golang.org/x/sys/cpu"

// An instruction writes a line back.
type instruction int

const (
	toCoherence   instruction = iota // DC CVAC: as far as a CPU before Armv8.2 can, and as Linux does there
	toPersistence                    // DC CVAP
)

var lineSize, writeBack = probeLines()

func probeLines() (size int, best instruction) {
	if cpu.ARM64.HasDCPOP {
		best = toPersistence
	}
	return 4 << (cacheType() >> 16 & 0xf), best
}

// cacheType returns CTR_EL0, which has the smallest line of any core's data caches.
func cacheType() uint64
