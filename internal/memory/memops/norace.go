//go:build !race

package memops

import "sync/atomic"

// RaceEnabled reports whether the program was built with the race detector.
const RaceEnabled = false

func move(dst, src []byte) { copy(dst, src) }

func load(p *uint64) uint64 { return atomic.LoadUint64(p) }

func compareAndSwap(p *uint64, old, next uint64) bool {
	return atomic.CompareAndSwapUint64(p, old, next)
}
