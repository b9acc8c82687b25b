// Package display formats sizes and times for people, and shows progress on a terminal.
package display

import (
	"fmt"
	"strconv"

	"github.com/yonder-rdma/yonder/internal/measure"
)

// Size formats a number of bytes exactly, with the largest of K, M and G that divides it.
func Size(n int) string {
	for _, unit := range []string{"", "K", "M"} {
		if n < 1024 || n%1024 != 0 {
			return strconv.Itoa(n) + unit
		}
		n /= 1024
	}
	return strconv.Itoa(n) + "G"
}

// Duration formats nanoseconds with three significant digits.
func Duration(ns int64) string {
	switch x := float64(ns); {
	case x >= 1e9:
		return measure.Digits(x/1e9) + "s"
	case x >= 1e6:
		return measure.Digits(x/1e6) + "ms"
	case x >= 1e3:
		return measure.Digits(x/1e3) + "µs"
	}
	return fmt.Sprint(ns, "ns")
}
