package sanitize

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Pasted undoes what editors, mail and shells do to one long word of text: a
// byte order mark, UTF-16, surrounding blanks and quotes, and wrapped lines.
// It reports false if b is not text.
func Pasted(b []byte) (string, bool) {
	text := string(b)
	switch {
	case len(b)%2 != 0:
	case bytes.HasPrefix(b, []byte{0xff, 0xfe}):
		text = fromUTF16(b, binary.LittleEndian)
	case bytes.HasPrefix(b, []byte{0xfe, 0xff}):
		text = fromUTF16(b, binary.BigEndian)
	}
	blank := func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }
	if !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && !blank(r) }) {
		return "", false
	}
	var joined strings.Builder
	for line := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		joined.WriteString(strings.TrimFunc(line, blank))
	}
	word := joined.String()
	for _, quotes := range [][2]string{{`"`, `"`}, {"'", "'"}, {"`", "`"}, {"“", "”"}, {"‘", "’"}} {
		if inner, ok := strings.CutPrefix(word, quotes[0]); ok && strings.HasSuffix(inner, quotes[1]) {
			return strings.TrimSuffix(inner, quotes[1]), true
		}
	}
	return word, true
}

func fromUTF16(b []byte, order binary.ByteOrder) string {
	units := make([]uint16, len(b)/2)
	for i := range units {
		units[i] = order.Uint16(b[2*i:])
	}
	return string(utf16.Decode(units))
}

// List splits lists of names, however they are separated, quoted or capitalised. It returns nil if there are none.
func List(lists ...string) (names []string) {
	return append(names, strings.FieldsFunc(strings.ToLower(strings.Join(lists, ",")), func(r rune) bool {
		return Padding(r) || r == ',' || r == ';'
	})...)
}

// Padding is what pasting may put around a word.
func Padding(r rune) bool {
	return unicode.IsSpace(r) || unicode.In(r, unicode.Cf, unicode.Quotation_Mark)
}
