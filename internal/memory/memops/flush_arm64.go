package memops

import "golang.org/x/sys/cpu"

// An instruction is a way to write a cache line back.
type instruction int

const (
	toCoherence   instruction = iota // DC CVAC: the best before Armv8.2, and what Linux uses there
	toPersistence                    // DC CVAP
)

var lineSize, writeBack = probeLines()

// probeLines returns the size of a cache line, and the best instruction that this CPU has.
func probeLines() (size int, best instruction) {
	if cpu.ARM64.HasDCPOP {
		best = toPersistence
	}
	return 4 << (cacheType() >> 16 & 0xf), best
}

// cacheType returns CTR_EL0, which has the smallest line of any core's data caches.
func cacheType() uint64
