// Package sanitize cleans the text of users and peers: it makes it safe to print, and undoes what pasting does to it.
package sanitize

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

const maxText = 1024

// Text makes a peer's or a user's words safe to print: one line of bounded
// length, with anything that a terminal would act on spelled out.
func Text(s string) string {
	var b strings.Builder
	for _, r := range s {
		switch {
		case b.Len() >= maxText:
			return b.String() + "..."
		case r != utf8.RuneError && strconv.IsPrint(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}
