// Package long is the switch between the quick tests, which a plain `go test ./...` runs, and the whole suite.
package long

import (
	"os"
	"testing"
)

// Enabled reports whether $YONDER_LONG_TESTS asks for the whole suite.
func Enabled() bool {
	value := os.Getenv("YONDER_LONG_TESTS")
	return value != "" && value != "0"
}

// Only skips the test unless the whole suite is running.
func Only(t testing.TB) {
	t.Helper()
	if !Enabled() {
		t.Skip("this is a long test: set YONDER_LONG_TESTS=1 to run it")
	}
}

// Choose returns whole when the whole suite is running, and otherwise quick. It suits counts of seeds and rounds.
func Choose[T any](quick, whole T) T {
	if Enabled() {
		return whole
	}
	return quick
}
