package sanitize_test

import (
	"bytes"
	"encoding/binary"
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/yonder-rdma/yonder/internal/sanitize"
	"github.com/yonder-rdma/yonder/internal/test/malformed"
)

func inUTF16(text string, order binary.AppendByteOrder) string {
	var b []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + text)) {
		b = order.AppendUint16(b, unit)
	}
	return string(b)
}

func pastedForms(word string) map[string]string {
	return map[string]string{
		"clean":             word,
		"LF":                word + "\n",
		"CRLF":              word + "\r\n",
		"blanks":            "\n \t" + word + "\u00a0\u200b\n\n",
		"BOM":               "\ufeff" + word + "\r\n",
		"UTF-16LE":          inUTF16(word+"\r\n", binary.LittleEndian),
		"UTF-16BE":          inUTF16(word+"\r\n", binary.BigEndian),
		"double quotes":     `"` + word + `" ` + "\r\n",
		"single quotes":     "'" + word + "'",
		"back quotes":       "`" + word + "`",
		"curly quotes":      "“" + word + "”",
		"wrapped":           word[:5] + " \r\n  " + word[5:9] + "\r" + word[9:],
		"wrapped in quotes": `"` + word[:5] + "\n" + word[5:] + `"`,
	}
}

func TestPastedUndoesPasting(t *testing.T) {
	const word = "Zm9v+YmFy/YmF6=="
	for name, text := range pastedForms(word) {
		if got, ok := sanitize.Pasted([]byte(text)); got != word || !ok {
			t.Errorf("%s: got %q, %t", name, got, ok)
		}
	}
}

func TestPastedLeavesTheWordItselfAlone(t *testing.T) {
	for _, text := range []string{"", "a b", "it's", `"`, `"open`, `"unlike'`, "größe"} {
		if got, ok := sanitize.Pasted([]byte(text)); got != text || !ok {
			t.Errorf("%q became %q, %t", text, got, ok)
		}
	}
}

func TestPastedKnowsWhatIsNotText(t *testing.T) {
	for _, b := range []string{"a\x00b", "a\x1b[0m", "a\x80", "\xff\xfea", "\xff\xfe\x01\x00"} {
		if got, ok := sanitize.Pasted([]byte(b)); ok {
			t.Errorf("%q was taken for %q", b, got)
		}
	}
}

func FuzzPasted(f *testing.F) {
	for _, text := range pastedForms("0123456789abcdef") {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		word, isText := sanitize.Pasted(b)
		if !isText {
			return
		}
		if len(word) > 2*len(b) || !utf8.ValidString(word) || strings.ContainsFunc(word, func(r rune) bool {
			return r == '\n' || r == '\r' || unicode.IsControl(r) && !unicode.IsSpace(r)
		}) {
			t.Fatalf("got %q", word)
		}
		// A key must stay the same key when its file is saved by another editor.
		if !utf8.Valid(b) {
			return
		}
		for _, saved := range []string{"\ufeff" + string(b) + "\r\n", strings.ReplaceAll(string(b), "\n", "\r\n")} {
			if again, _ := sanitize.Pasted([]byte(saved)); again != word {
				t.Errorf("%q gives %q, and not %q", saved, again, word)
			}
		}
	})
}

// A handle in a peer's message is pasted text of up to a mebibyte.
func TestManyPastedLinesCostNoMoreThanTheirLength(t *testing.T) {
	lines := bytes.Repeat([]byte("a\n"), 1<<15)
	if n := malformed.Allocated(func() { sanitize.Pasted(lines) }); n > 16*len(lines) {
		t.Errorf("%d bytes took %d", len(lines), n)
	}
}
