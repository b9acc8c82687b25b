// Package assert has the checks that tests in many packages make. A failed check ends the test.
package assert

import (
	"errors"
	"strings"
	"testing"
	"time"
)

// OK checks that err is nil.
func OK(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must checks that a call has succeeded, and returns its value, as in Must(os.Open(name))(t).
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		OK(t, err)
		return value
	}
}

// Equal checks a value. What names it in the failure.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// ErrorIs checks that err matches every one of the kinds.
func ErrorIs(t testing.TB, err error, kinds ...error) {
	t.Helper()
	for _, kind := range kinds {
		if !errors.Is(err, kind) {
			t.Fatalf("got %v\nwant an error of the kind: %v", err, kind)
		}
	}
}

// ErrorSays checks that the text of err contains every one of the parts.
func ErrorSays(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got %v\nwant an error that says %q", err, part)
		}
	}
}

// hangLimit is long enough that only a hang reaches it, even on a loaded machine.
const hangLimit = time.Minute

// Eventually waits until a condition holds. What describes the condition in the failure.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(hangLimit); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
