// Package malformed holds the helpers that the fuzz targets share. Its own tests send malformed input to a whole node.
package malformed

import (
	"encoding/binary"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

// maxLine has room for a few findings, each with as much of a peer's text as sanitize lets through.
const maxLine = 16 << 10

// Printable fails the test unless text is one line of bounded length that no terminal would act on.
func Printable(t testing.TB, text string) {
	t.Helper()
	if len(text) > maxLine || !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		t.Errorf("%d bytes are not fit to print: %.2000q", len(text), text)
	}
}

// Refused reports whether there is an error, which must be printable.
func Refused(t testing.TB, err error) bool {
	t.Helper()
	if err != nil {
		Printable(t, fmt.Sprint(err))
	}
	return err != nil
}

// Allocated returns how many bytes the process allocates while f runs.
func Allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

// A Script is a fuzzer's bytes, read as a sequence of choices. Past its end every choice is zero.
type Script []byte

// Take returns the next n bytes.
func (s *Script) Take(n int) []byte {
	b := make([]byte, n)
	*s = (*s)[copy(b, *s):]
	return b
}

// Below returns a number under n, which is at most 256.
func (s *Script) Below(n int) int { return int(s.Take(1)[0]) % n }

// Number returns a number that is usually small, but may have any value.
func (s *Script) Number() uint64 {
	width := [...]int{1, 2, 3, 8}[s.Below(4)]
	return binary.LittleEndian.Uint64(append(s.Take(width), make([]byte, 8)...))
}
