//go:build !race

package memops

// RaceEnabled reports whether the program was built with the race detector.
const RaceEnabled = false

func move(dst, src []byte) { copy(dst, src) }
