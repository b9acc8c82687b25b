// Package bench measures latency, rate and bandwidth through the public API.
package bench

import (
	"fmt"
	"math/bits"
	"slices"
)

// RegionSize is the size of the target's region and of the initiator's buffer.
const RegionSize = 64 << 20

// Limits on a workload.
const (
	maxDepth      = 1 << 16
	maxGoroutines = 1024
)

// An Operation is what a workload does.
type Operation string

// The operations.
const (
	Get      Operation = "get"
	Put      Operation = "put"
	Add      Operation = "add"
	FetchAdd Operation = "fadd"
	// Persist writes to consecutive offsets, and persists each window.
	Persist Operation = "persist"
)

// A Workload has each of its goroutines post a window of Depth operations and wait
// for them, again and again. At a depth of 1 the goroutines make blocking calls.
type Workload struct {
	Name       string    `json:"workload"`
	Operation  Operation `json:"operation"`
	Size       int       `json:"size"`
	Depth      int       `json:"depth"`
	Goroutines int       `json:"goroutines"`
}

// Standard are the workloads on which Yonder is compared with other libraries.
var Standard = []Workload{
	{"get8", Get, 8, 1, 1},
	{"put8", Put, 8, 1, 1},
	{"fadd", FetchAdd, 8, 1, 1},
	{"put8-rate", Put, 8, 4096, 1},
	{"add-rate", Add, 8, 4096, 1},
	{"get4k-rate", Get, 4096, 256, 1},
	{"put1m", Put, 1 << 20, 16, 1},
	{"get1m", Get, 1 << 20, 16, 1},
}

// Durable are the workloads that need a file.
var Durable = []Workload{
	{"persist4k", Persist, 4096, 1, 1},
	{"persist4k-rate", Persist, 4096, 1, 32},
	{"persist1m", Persist, 1 << 20, 16, 1},
}

// Named returns a standard or a durable workload. For the name of an operation it returns a workload with a depth of 64.
func Named(name string) (Workload, bool) {
	for _, w := range slices.Concat(Standard, Durable) {
		if w.Name == name {
			return w, true
		}
	}
	w := Workload{name, Operation(name), 8, 64, 1}
	if !w.Atomic() {
		w.Size = 64 << 10
	}
	return w, w.Check() == nil
}

// Atomic reports whether the operation is an atomic, whose size is always 8.
func (w Workload) Atomic() bool { return w.Operation == Add || w.Operation == FetchAdd }

func (w Workload) writes() bool { return w.Operation == Put || w.Operation == Persist }

// Check returns an error if the workload is outside the limits.
func (w Workload) Check() error {
	switch {
	case !w.Atomic() && w.Operation != Get && !w.writes():
		return fmt.Errorf("there is no operation %q", w.Operation)
	case w.Size < 1 || w.Size > RegionSize || w.Atomic() && w.Size != 8:
		return fmt.Errorf("the size must be from 1 to %d bytes, and 8 for atomics", RegionSize)
	case w.Depth < 1 || w.Depth > maxDepth:
		return fmt.Errorf("the depth must be from 1 to %d", maxDepth)
	case w.Goroutines < 1 || w.Goroutines > maxGoroutines:
		return fmt.Errorf("the number of goroutines must be from 1 to %d", maxGoroutines)
	}
	return nil
}

// sequential reports whether the operations go through the region and the buffer in order.
// Other operations go to random offsets if they are posted, and to offset 0 if they block.
func (w Workload) sequential() bool { return w.large() || w.Operation == Persist }

func (w Workload) large() bool { return w.Size >= 64<<10 }

// stride is the size rounded up to a power of two.
func (w Workload) stride() int { return 1 << bits.Len(uint(w.Size-1)) }

// Unit returns the unit in which such a workload is usually quoted.
func (w Workload) Unit() string {
	switch {
	case w.large():
		return "GB/s"
	case w.Depth == 1 && w.Goroutines == 1:
		return "ns"
	}
	return "Mop/s"
}

// figure turns operations a second into the unit.
func (w Workload) figure(rate float64) float64 {
	switch w.Unit() {
	case "ns":
		return 1e9 / rate
	case "GB/s":
		return rate * float64(w.Size) / 1e9
	}
	return rate / 1e6
}
