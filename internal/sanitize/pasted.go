package sanitize

import (
	"strings"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Pasted undoes what editors, mail and shells do to one long word of text: a
// byte order mark, UTF-16, surrounding blanks and quotes, and wrapped lines.
// It reports false if b is not text.
//
// Keys are derived from its result, so any change to that changes stored keys.
func Pasted(b []byte) (string, bool) {
	if len(b)%2 != 0 && !utf8.Valid(b) { // These bytes are neither UTF-16 nor UTF-8.
		return "", false
	}
	text, _, err := transform.String(encoding.BOMOverride(transform.Nop), string(b))
	blank := func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }
	if err != nil || !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && !blank(r) }) {
		return "", false
	}
	var joined strings.Builder
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		joined.WriteString(strings.TrimFunc(line, blank))
	}
	word := joined.String()
	for _, quotes := range [][2]string{{`"`, `"`}, {"'", "'"}, {"`", "`"}, {"“", "”"}, {"‘", "’"}} {
		inner, ok := strings.CutPrefix(word, quotes[0])
		if ok && strings.HasSuffix(inner, quotes[1]) {
			return strings.TrimSuffix(inner, quotes[1]), true
		}
	}
	return word, true
}

// List splits lists of names, however they are separated, quoted or capitalised. It returns nil if there are none.
func List(lists ...string) (names []string) {
	return append(names, strings.FieldsFunc(strings.ToLower(strings.Join(lists, ",")), func(r rune) bool {
		return Padding(r) || r == ',' || r == ';'
	})...)
}

// Padding reports whether r is a blank or a quote, which pasting may put around a word.
func Padding(r rune) bool {
	return unicode.IsSpace(r) || unicode.In(r, unicode.Cf, unicode.Quotation_Mark)
}

// Word is Pasted for a setting. It returns s as it is if that is not text, so that the caller's error can quote it.
func Word(s string) string {
	if word, ok := Pasted([]byte(s)); ok {
		return word
	}
	return s
}
