package paste

import (
	"math"
	"strconv"
	"strings"
)

var firstNumber = lazy(`0x[[:xdigit:]]+|\d+(?:\.\d+)?`)

func number(text string) float64 {
	text = firstNumber().FindString(text)
	if n, err := strconv.ParseInt(text, 0, 64); err == nil && strings.HasPrefix(text, "0x") {
		return float64(n)
	}
	x, _ := strconv.ParseFloat(text, 64)
	return math.Min(x, 1<<53)
}

func largestNumber(text string) (largest float64) {
	for _, n := range firstNumber().FindAllString(text, 16) {
		largest = max(largest, number(n))
	}
	return largest
}

// size reads a number of units, or of what its suffix says.
func size(text string, unit int64) int64 {
	if i := strings.IndexAny(text, "kmgt"); i >= 0 {
		unit = 1 << (10 * (1 + strings.IndexByte("kmgt", text[i])))
	}
	return int64(min(number(strings.Replace(text, ",", ".", 1))*float64(unit), 1<<62))
}
