//go:build !race

package memory

import "sync/atomic"

const raceEnabled = false

func move(dst, src []byte) { copy(dst, src) }

func load(p *uint64) uint64 { return atomic.LoadUint64(p) }

func compareAndSwap(p *uint64, old, next uint64) bool {
	return atomic.CompareAndSwapUint64(p, old, next)
}
