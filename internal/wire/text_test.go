package wire

import (
	"encoding/binary"
	"testing"
	"unicode/utf16"

	"github.com/yonder-rdma/yonder/internal/sanitize"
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
